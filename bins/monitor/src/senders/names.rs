//! Names for the hosts that have no certificate: preloaded ones, and those that housekeeping looks up.

use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use ringlog_child::{ChildContext, Link};
use ringlog_ipc::names::NameRequest;
use ringlog_ipc::senders::{HostId, HostState, plain_name};
use ringlog_ipc::{Request, Ticket};

use super::table::Table;

/// Few, since the workers' look-ups are the ones that messages depend on.
const MAX_IN_FLIGHT: usize = 4;
const MAX_IN_A_ROUND: usize = 100;

pub struct Names {
    link: Rc<Link>,
    preloaded: HashMap<IpAddr, String>,
    looks_up: bool,
    wanted: Vec<IpAddr>,
    in_flight: Vec<(IpAddr, Ticket)>,
}

impl Names {
    pub fn new(child: &ChildContext) -> Self {
        let settings = child.assignment.names.as_ref();
        Names {
            link: child.link.clone(),
            preloaded: settings.map(|settings| settings.preloaded_by_address()).unwrap_or_default(),
            looks_up: child.assignment.looks_up_senders(),
            wanted: Vec::new(),
            in_flight: Vec::new(),
        }
    }

    /// Finds the hosts whose names are due. Only known ones are looked up, so that forged sources cause no queries.
    pub fn review(&mut self, table: &mut Table) {
        let (now, mut settled) = (Instant::now(), Vec::new());
        table.retain_unnamed(|host, named_at| {
            let address = host.id.address;
            match self.preloaded.get(&address) {
                None if self.looks_up && host.state != HostState::Known => return false,
                None if self.looks_up && self.wanted.len() >= MAX_IN_A_ROUND => return true,
                None if self.looks_up => self.wanted.push(address),
                name => settled.push((address, name.cloned())),
            }
            *named_at = Some(now);
            false
        });
        settled.into_iter().for_each(|(address, name)| rename(table, address, name));
    }

    /// A look-up that fails leaves the name as it was.
    pub fn step(&mut self, table: &mut Table) {
        self.in_flight.retain(|&(address, ticket)| {
            let Some(answer) = self.link.answer(ticket) else { return true };
            answer.into_iter().for_each(|(name, _)| rename(table, address, name));
            false
        });
        while let Some(address) = self.wanted.pop_if(|_| self.in_flight.len() < MAX_IN_FLIGHT) {
            self.in_flight.push((address, self.link.ask(Request::Name(NameRequest::Reverse { address }))));
        }
    }
}

fn rename(table: &mut Table, address: IpAddr, name: Option<String>) {
    let name = plain_name(name.unwrap_or_default().as_bytes());
    let slot = table.find(&HostId { address, certified: String::new() });
    if let Some(slot) = slot.filter(|&slot| table.get(slot).is_some_and(|entry| entry.host.resolved != name)) {
        table.change(slot, |entry| entry.host.resolved = name);
    }
}
