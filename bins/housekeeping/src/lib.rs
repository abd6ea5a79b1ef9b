//! Housekeeping: the slow jobs, which are name look-ups and the care of rotated files.
//!
//! It holds no queue and no input. After a SIGKILL the supervisor fails the look-ups that were outstanding,
//! and a half-made compressed copy lies beside its source until the successor starts it again.

mod archiver;
mod resolver;

use std::rc::Rc;

use anyhow::{Context, Result};
use ringlog_sys::poll::PollSet;

use archiver::Archiver;
use resolver::Resolver;
use ringlog_child::{ChildContext, IdleStrategy, Link, Received, RoleLoop};
use ringlog_ipc::names::NameCommand;
use ringlog_ipc::rotation::RotationCommand;
use ringlog_ipc::{Drain, ToChild};

struct Housekeeping {
    link: Rc<Link>,
    resolver: Resolver,
    archiver: Archiver,
}

pub fn start(child: &mut ChildContext) -> Result<Box<dyn RoleLoop>> {
    Ok(Box::new(Housekeeping { link: child.link.clone(), resolver: Resolver::new()?, archiver: Archiver::new(child) }))
}

impl RoleLoop for Housekeeping {
    fn step(&mut self) -> Result<usize> {
        let lookups = self.resolver.step(&self.link).context("cannot start a thread for a look-up")?;
        Ok(lookups + usize::from(self.archiver.step()))
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.resolver.register(poll);
        self.archiver.register(poll);
    }

    fn handle(&mut self, received: &Received) {
        match &received.order {
            ToChild::Names(NameCommand::LookUp(request)) => self.resolver.add(&self.link, request),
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
