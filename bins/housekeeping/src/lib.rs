//! Housekeeping: the slow jobs, which are name look-ups and the care of rotated files.
//!
//! It holds no queue and no input. A SIGKILL closes its clients' channels, which fails their look-ups,
//! and a half-made compressed copy lies beside its source until the successor starts it again.

mod archiver;
mod resolver;

use anyhow::{Context, Result};
use archiver::Archiver;
use resolver::Resolver;
use ringlog_child::{ChildContext, IdleStrategy, Received, RoleLoop};
use ringlog_ipc::names::NameCommand;
use ringlog_ipc::rotation::RotationCommand;
use ringlog_ipc::{Drain, ToChild};
use ringlog_sys::poll::PollSet;

struct Housekeeping {
    resolver: Resolver,
    archiver: Archiver,
}

pub fn start(child: &mut ChildContext) -> Result<Box<dyn RoleLoop>> {
    Ok(Box::new(Housekeeping { resolver: Resolver::new()?, archiver: Archiver::new(child) }))
}

impl RoleLoop for Housekeeping {
    fn step(&mut self) -> Result<usize> {
        let lookups = self.resolver.step().context("cannot start a thread for a look-up")?;
        Ok(lookups + usize::from(self.archiver.step()))
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.resolver.register(poll);
        self.archiver.register(poll);
    }

    fn handle(&mut self, received: &Received) {
        match &received.order {
            ToChild::Names(NameCommand::Serve { client, hosts, reverse }) => {
                // Without a descriptor for it, the client sees its channel close.
                if let Some(Ok(channel)) = received.descriptors.first().map(|channel| channel.try_clone()) {
                    self.resolver.serve(client.clone(), channel.into(), hosts.clone(), *reverse);
                }
            }
            ToChild::Rotation(RotationCommand::Rotated(log)) => self.archiver.add(log.clone()),
            _ => {}
        }
    }

    fn begin_drain(&mut self, _drain: &Drain) {}

    /// Nothing here is worth a wait.
    fn is_drained(&mut self) -> bool {
        true
    }

    fn idle_strategy(&self) -> IdleStrategy {
        IdleStrategy::Sleep
    }
}
