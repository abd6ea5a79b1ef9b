//! Picks a child's role, and joins the stages of a process that has several.

use anyhow::{Result, bail};
use ringlog_child::{Carried, ChildContext, MessageSink, RoleLoop};
use ringlog_plan::Role;
use ringlog_worker::Worker;

pub fn start(child: &mut ChildContext, carried: Carried) -> Result<Box<dyn RoleLoop>> {
    match child.assignment.process.id.role {
        Role::Reader => {
            let worker = child.assignment.process.parses.then(|| worker(child)).transpose()?;
            ringlog_reader::start(child, carried, worker.map(|worker| worker as Box<dyn MessageSink>))
        }
        Role::Worker => Ok(worker(child)?),
        Role::Output | Role::Notify => ringlog_output::start(child),
        Role::Housekeeping => ringlog_housekeeping::start(child),
        Role::Monitor => ringlog_monitor::start(child),
        Role::Supervisor => bail!("a child cannot be the supervisor"),
    }
}

fn worker(child: &mut ChildContext) -> Result<Box<Worker>> {
    let direct = ringlog_output::direct_sinks(child)?;
    Worker::new(child, direct).map(Box::new)
}
