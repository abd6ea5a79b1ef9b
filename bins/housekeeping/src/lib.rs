//! Housekeeping: the slow jobs, which are name look-ups, the care of rotated files, and sealing.
//!
//! It holds the private keys of the seals, and no queue or input. A SIGKILL closes its clients' channels, which fails
//! their look-ups. The successor starts a half-made compressed copy again, and seals what was left.

mod archiver;
mod gzip;
mod indexes;
mod resolver;

use anyhow::{Context, Result};
use archiver::Archiver;
use indexes::Indexes;
use resolver::Resolver;
use ringlog_child::{ChildContext, IdleStrategy, Received, RoleLoop};
use ringlog_index::names::LogId;
use ringlog_ipc::names::NameCommand;
use ringlog_ipc::rotation::RotationCommand;
use ringlog_ipc::{Drain, ToChild};
use ringlog_sys::poll::PollSet;

struct Housekeeping {
    resolver: Resolver,
    archiver: Archiver,
    indexes: Option<Indexes>,
}

pub fn start(child: &mut ChildContext) -> Result<Box<dyn RoleLoop>> {
    Ok(Box::new(Housekeeping {
        resolver: Resolver::new()?,
        archiver: Archiver::new(child),
        indexes: Indexes::new(child),
    }))
}

impl RoleLoop for Housekeeping {
    fn step(&mut self) -> Result<usize> {
        let lookups = self.resolver.step().context("cannot start a thread for a look-up")?;
        let mut is_busy = self.archiver.step();
        let tidied = std::mem::take(&mut self.archiver.tidied);
        if let Some(indexes) = &mut self.indexes {
            tidied.into_iter().for_each(|path| indexes.prune_soon(path.as_deref().map(LogId::of)));
            is_busy |= indexes.step()?;
        }
        Ok(lookups + usize::from(is_busy))
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.resolver.register(poll);
        self.archiver.register(poll);
        self.indexes.iter().for_each(|indexes| indexes.register(poll));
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
            ToChild::Indexed(news) => self.indexes.iter_mut().for_each(|indexes| indexes.hear(news)),
            // Another program may have rotated files.
            ToChild::Reopen => self.indexes.iter_mut().for_each(|indexes| indexes.prune_soon(None)),
            _ => {}
        }
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.indexes.iter_mut().for_each(|indexes| indexes.begin_drain(drain));
    }

    /// Only sealing is worth a wait.
    fn is_drained(&mut self) -> bool {
        self.indexes.as_mut().is_none_or(Indexes::is_drained)
    }

    fn idle_strategy(&self) -> IdleStrategy {
        IdleStrategy::Sleep
    }
}
