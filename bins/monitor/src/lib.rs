//! The monitor: reports on the daemon. Each of its jobs runs in a process of its own.
//!
//! It holds no queue, input or key, and no message passes through it. Each job says what its SIGKILL leaves.

mod http;
mod metrics_file;
mod senders;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringlog_child::{ChildContext, RoleLoop};
use ringlog_ipc::Drain;
use ringlog_ipc::monitor::MonitorJob;

/// No job is worth holding up a stop or a reload for longer.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

pub fn start(child: &mut ChildContext) -> Result<Box<dyn RoleLoop>> {
    Ok(match child.assignment.monitor.clone().context("a monitor needs a job")? {
        MonitorJob::Http { receiving, .. } => Box::new(http::Server::new(child, receiving)),
        MonitorJob::File(file) => Box::new(metrics_file::Writer::new(child, file)),
        MonitorJob::Senders { settings, receiving } => Box::new(senders::Tracker::new(child, settings, receiving)?),
    })
}

/// When a job that drains gives up what it has not finished.
fn drain_deadline(drain: &Drain) -> Instant {
    Instant::now() + DRAIN_TIMEOUT.min(drain.budget / 2)
}
