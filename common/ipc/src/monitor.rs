//! The monitor role: its jobs, what it asks of root, and the sockets that the supervisor holds for it.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Result, anyhow};
use ringlog_plan::{MetricsFile, Plan, ProcessId, Role, SenderSettings, Settings, monitor_pool};
use ringlog_sys::channel::Channel;
use ringlog_sys::listen::{LISTEN_BACKLOG, listen_for};
use ringlog_sys::poll::wait_readable;
use serde::{Deserialize, Serialize};
use socket2::{Socket, Type};

use crate::handover::Passed;
use crate::health::Receiving;
use crate::status::Status;
use crate::{Assignment, Descriptor};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MonitorJob {
    Http { listen: SocketAddr, receiving: Receiving },
    File(MetricsFile),
    Senders { settings: SenderSettings, receiving: Receiving },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MonitorRequest {
    /// Answered with a [`StatusAnswer`].
    Status,
    /// Answered with an empty file beside the metrics file.
    OpenDraft,
    /// Puts that in the metrics file's place.
    PublishDraft,
    /// Answered with the file of the table of senders. One that is damaged is set aside first.
    OpenSenders { is_damaged: bool },
}

#[derive(Serialize, Deserialize)]
pub struct StatusAnswer {
    pub status: Status,
    /// The children are getting ready, at a start. An upgrade keeps the sockets open, and does not count.
    pub is_starting: bool,
}

impl MonitorJob {
    pub fn of(plan: &Plan, process: &ProcessId) -> Option<Self> {
        let settings = &plan.settings;
        match (process.role, process.pool.as_str()) {
            (Role::Monitor, monitor_pool::HTTP) => {
                Some(MonitorJob::Http { listen: settings.metrics_listen?, receiving: Receiving::of(plan) })
            }
            (Role::Monitor, monitor_pool::FILE) => settings.metrics.clone().map(MonitorJob::File),
            (Role::Monitor, monitor_pool::SENDERS) => {
                Some(MonitorJob::Senders { settings: settings.senders?, receiving: Receiving::of(plan) })
            }
            _ => None,
        }
    }

    pub fn permits(&self, request: &MonitorRequest) -> bool {
        match request {
            MonitorRequest::Status => true,
            MonitorRequest::OpenDraft | MonitorRequest::PublishDraft => matches!(self, MonitorJob::File(_)),
            MonitorRequest::OpenSenders { .. } => matches!(self, MonitorJob::Senders { .. }),
        }
    }
}

/// They outlast the children, reloads and upgrades. Root neither accepts on them nor reads them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MonitorSockets {
    address: Option<SocketAddr>,
    listener: Option<Passed<Socket>>,
    /// The end of the readers, and that of the monitor.
    reports: Option<(Passed<Channel>, Passed<Channel>)>,
}

impl MonitorSockets {
    /// An error leaves them as they were.
    pub fn prepare(&mut self, settings: &Settings) -> Result<()> {
        if self.reports.is_none() {
            self.reports = Some(Channel::pair().map(|(one, other)| (Passed(one), Passed(other)))?);
        }
        if self.address != settings.metrics_listen {
            self.listener = settings.metrics_listen.map_or(Ok(None), |address| self.listen(address))?.map(Passed);
            self.address = settings.metrics_listen;
        }
        Ok(())
    }

    /// What a child with this assignment is given.
    pub fn descriptors(&self, assignment: &Assignment) -> io::Result<Option<(Descriptor, OwnedFd)>> {
        let reports = self.reports.as_ref();
        let given = match &assignment.monitor {
            Some(MonitorJob::Http { .. }) => self.listener.as_ref().map(|it| (Descriptor::HttpListener, it.as_fd())),
            Some(MonitorJob::Senders { .. }) => reports.map(|(_, end)| (Descriptor::SenderReports, end.as_fd())),
            _ if assignment.reports_senders => reports.map(|(end, _)| (Descriptor::SenderReports, end.as_fd())),
            _ => None,
        };
        given.map(|(name, socket)| Ok((name, socket.try_clone_to_owned()?))).transpose()
    }

    /// Whether this is a monitor for which work may be waiting. Only the readers' reports can be seen from outside.
    pub fn may_have_work(&self, assignment: &Assignment) -> bool {
        match (&assignment.monitor, &self.reports) {
            (Some(MonitorJob::Senders { settings, .. }), Some((_, end))) if settings.silent_after.is_none() => {
                wait_readable(end.as_fd(), Duration::ZERO).unwrap_or(true)
            }
            (job, _) => job.is_some(),
        }
    }

    /// As for an input, only a port that is another program's, or not this user's to take, is an error.
    fn listen(&self, address: SocketAddr) -> Result<Option<Socket>> {
        // A socket that no longer listens is not in the way of one on an overlapping address.
        let old = self.listener.as_ref().filter(|_| self.address.is_some_and(|old| old.port() == address.port()));
        old.map(|old| old.shutdown(Shutdown::Read)).transpose()?;
        match listen_for("metrics", address, Type::STREAM, false) {
            Ok(socket) => Ok(Some(socket)),
            Err(error) if matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied) => {
                old.map(|old| old.listen(LISTEN_BACKLOG)).transpose()?;
                Err(anyhow!(error).context(format!("metrics: cannot listen on {address}")))
            }
            Err(error) => {
                tracing::error!("metrics: cannot listen on {address}: {error}; choose another address");
                Ok(None)
            }
        }
    }
}
