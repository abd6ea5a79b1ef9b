//! The monitor: reports on the daemon. Each of its jobs runs in a process of its own.
//!
//! It holds no queue, input or key, and no message passes through it. Each job says what its SIGKILL leaves.

mod drain;
mod http;
mod metrics_file;
mod senders;

use anyhow::{Context, Result};
use ringlog_child::{ChildContext, RoleLoop};
use ringlog_ipc::monitor::MonitorJob;

pub fn start(child: &mut ChildContext) -> Result<Box<dyn RoleLoop>> {
    Ok(match child.assignment.monitor.clone().context("a monitor needs a job")? {
        MonitorJob::Http { receiving, .. } => Box::new(http::Server::new(child, receiving)),
        MonitorJob::File(file) => Box::new(metrics_file::Writer::new(child, file)),
        MonitorJob::Senders { settings, receiving } => Box::new(senders::Tracker::new(child, settings, receiving)?),
    })
}
