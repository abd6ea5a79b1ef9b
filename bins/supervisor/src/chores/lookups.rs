//! Passes children's name look-ups to housekeeping, and its answers back.

use std::io;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use ringlog_plan::Destination;

use crate::Supervisor;
use crate::services::{device, not_assigned};
use ringlog_ipc::names::{Found, MAX_LOOKUPS, NameCommand, NameReport, NameRequest, is_host_name};
use ringlog_ipc::{Assignment, Ticket, ToChild};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ERROR_CHARS: usize = 200;

/// A request that housekeeping has not answered yet.
pub struct Lookup {
    request: NameRequest,
    asker: Pid,
    ticket: Ticket,
    housekeeper: Pid,
    since: Instant,
}

impl Supervisor {
    pub(crate) fn handle_name_request(&mut self, slot: usize, ticket: Ticket, request: NameRequest) {
        if let NameRequest::Device { output } = &request {
            self.serve(slot, ticket, |assignment| device::find(assignment, output));
        } else if let Err(error) = self.start_lookup(slot, ticket, request) {
            self.answer::<()>(slot, ticket, Err(error));
        }
    }

    pub(crate) fn handle_name_report(&mut self, slot: usize, report: NameReport) {
        let reporter = self.pid_in(slot);
        let is_answered =
            |lookup: &mut Lookup| Some(lookup.housekeeper) == reporter && lookup.request == report.request;
        for lookup in self.chores.lookups.extract_if(.., is_answered).collect::<Vec<_>>() {
            self.end_lookup(lookup, report.result.clone());
        }
    }

    /// Fails the look-ups that nobody will answer.
    pub(super) fn tick_lookups(&mut self) {
        if self.is_stopping() {
            return;
        }
        let housekeeper = self.housekeeper().and_then(|slot| self.pid_in(slot));
        let is_orphan = |lookup: &Lookup| Some(lookup.housekeeper) != housekeeper;
        let is_lost = |lookup: &mut Lookup| is_orphan(lookup) || lookup.since.elapsed() >= TIMEOUT;
        for lookup in self.chores.lookups.extract_if(.., is_lost).collect::<Vec<_>>() {
            let why = if is_orphan(&lookup) { "housekeeping was restarted" } else { "the look-up timed out" };
            self.end_lookup(lookup, Err(why.to_owned()));
        }
    }

    fn start_lookup(&mut self, slot: usize, ticket: Ticket, request: NameRequest) -> io::Result<()> {
        let asker = self.pid_in(slot).filter(|_| may_ask(&self.slots[slot].assignment, &request));
        let asker = asker.ok_or_else(not_assigned)?;
        if self.chores.lookups.iter().filter(|lookup| lookup.asker == asker).count() >= MAX_LOOKUPS {
            return Err(io::Error::other("too many earlier look-ups are still hanging"));
        }
        let running = self.housekeeper().and_then(|slot| Some((slot, self.pid_in(slot)?)));
        let (its_slot, housekeeper) = running.ok_or_else(|| io::Error::other("housekeeping is not running"))?;
        self.slots[its_slot].order(&ToChild::Names(NameCommand::LookUp(request.clone())), &[]);
        self.chores.lookups.push(Lookup { request, asker, ticket, housekeeper, since: Instant::now() });
        Ok(())
    }

    fn end_lookup(&self, lookup: Lookup, result: Result<Found, String>) {
        let Some(slot) = (0..self.slots.len()).find(|&slot| self.pid_in(slot) == Some(lookup.asker)) else { return };
        match result {
            Ok(Found::Addresses(addresses)) => self.answer(slot, lookup.ticket, Ok((addresses, Vec::new()))),
            Ok(Found::Name(name)) => {
                self.answer(slot, lookup.ticket, Ok((name.filter(|name| is_host_name(name)), Vec::new())))
            }
            Err(why) => {
                let why: String = why.chars().filter(|each| !each.is_control()).take(MAX_ERROR_CHARS).collect();
                self.answer::<()>(slot, lookup.ticket, Err(io::Error::other(why)));
            }
        }
    }
}

fn may_ask(assignment: &Assignment, request: &NameRequest) -> bool {
    match request {
        NameRequest::Resolve { host } => assignment.outputs.iter().any(|output| match &output.to {
            Destination::Udp(relay) | Destination::Tcp(relay) | Destination::Relp(relay) => {
                relay.addresses.iter().any(|address| address.host == *host)
            }
            _ => false,
        }),
        NameRequest::Device { .. } => false,
        NameRequest::Reverse { .. } => {
            assignment.process.parses && assignment.names.as_ref().is_some_and(|names| names.lookup)
        }
    }
}
