//! Picks a child's role, and joins the stages of a process that has several.

use anyhow::{Result, bail};
use ringlog_child::{Carried, Kit, MessageSink, RoleLoop};
use ringlog_plan::Role;
use ringlog_worker::Worker;

pub fn start(kit: &mut Kit, carried: Carried) -> Result<Box<dyn RoleLoop>> {
    match kit.assignment.process.id.role {
        Role::Reader => {
            let worker = kit.assignment.process.parses.then(|| worker(kit)).transpose()?;
            ringlog_reader::start(kit, carried, worker.map(|worker| worker as Box<dyn MessageSink>))
        }
        Role::Worker => Ok(worker(kit)?),
        Role::Output | Role::Notify => ringlog_output::start(kit),
        Role::Housekeeping => ringlog_housekeeping::start(kit),
        Role::Supervisor => bail!("a child cannot be the supervisor"),
    }
}

fn worker(kit: &mut Kit) -> Result<Box<Worker>> {
    let direct = ringlog_output::direct_sinks(kit)?;
    Worker::new(kit, direct).map(Box::new)
}
