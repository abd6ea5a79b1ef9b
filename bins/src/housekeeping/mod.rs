//! Housekeeping: the slow jobs, which are name look-ups and the care of rotated files.
//!
//! It holds no queue and no input. After a SIGKILL the supervisor fails the look-ups that were outstanding.

mod resolver;

use std::rc::Rc;

use anyhow::{Context, Result};
use ringlog_sys::watch::Watch;

use crate::child::{Kit, Link, Received, Rest, Role};
use crate::protocol::names::NameOrder;
use crate::protocol::{Drain, Order};
use resolver::Resolver;

struct Housekeeping {
    link: Rc<Link>,
    resolver: Resolver,
}

pub fn start(kit: &mut Kit) -> Result<Box<dyn Role>> {
    Ok(Box::new(Housekeeping { link: kit.link.clone(), resolver: Resolver::new()? }))
}

impl Role for Housekeeping {
    fn step(&mut self) -> Result<usize> {
        self.resolver.step(&self.link).context("cannot start a thread for a look-up")
    }

    fn watch(&mut self, watch: &mut Watch) {
        self.resolver.watch(watch);
    }

    fn obey(&mut self, received: &Received) {
        if let Order::Names(NameOrder::LookUp(request)) = &received.order {
            self.resolver.add(&self.link, request);
        }
    }

    fn begin_drain(&mut self, _drain: &Drain) {}

    /// Nothing here is worth a wait.
    fn is_drained(&mut self) -> bool {
        true
    }

    fn rest(&self) -> Rest {
        Rest::Sleep
    }
}
