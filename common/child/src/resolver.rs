//! A child's name look-ups, on its own channel to housekeeping. That process parses what name servers send, so its
//! replies are checked.

use std::io;
use std::time::Instant;

use ringlog_ipc::names::{LOOKUP_TIMEOUT, MAX_LOOKUPS, NameReply, NameRequest, Resolved, is_host_name};
use ringlog_ipc::{Ending, Request, Ticket, wire};
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::PollSet;
use serde_json::{Value, json};

use crate::Link;

const MAX_ERROR_CHARS: usize = 200;

#[derive(Default)]
pub struct ResolverClient {
    channel: Option<Channel>,
    /// The request for a channel, until the supervisor answers it.
    opening: Option<Ticket>,
    /// Oldest first.
    lookups: Vec<Lookup>,
}

struct Lookup {
    ticket: Ticket,
    request: NameRequest,
    deadline: Instant,
    is_sent: bool,
}

impl ResolverClient {
    pub fn add(&mut self, link: &Link, ticket: Ticket, request: NameRequest) {
        self.lookups.push(Lookup { ticket, request, deadline: Instant::now() + LOOKUP_TIMEOUT, is_sent: false });
        self.tick(link);
    }

    /// Returns whether any look-up is outstanding.
    pub fn register(&self, poll: &mut PollSet) -> bool {
        let Some(oldest) = self.lookups.first() else { return false };
        poll.until(oldest.deadline);
        self.channel.iter().for_each(|channel| _ = poll.readable(channel));
        true
    }

    pub fn tick(&mut self, link: &Link) {
        if !self.lookups.is_empty() {
            self.receive(link);
            self.finish(link, |lookup| lookup.deadline <= Instant::now(), Err("the look-up timed out".to_owned()));
            if let Err(error) = self.send(link) {
                self.finish(link, |lookup| !lookup.is_sent, Err(error.to_string()));
            }
        }
    }

    /// Sends the new look-ups, or asks for a channel to send them on.
    fn send(&mut self, link: &Link) -> io::Result<()> {
        for lookup in self.lookups.iter_mut().filter(|lookup| !lookup.is_sent) {
            if self.channel.is_none() {
                let ticket = *self.opening.get_or_insert_with(|| link.ask(Request::OpenResolver));
                let Some(answer) = link.answer::<()>(ticket) else { break };
                self.opening = None;
                self.channel = Some(answer?.1.pop().ok_or(nix::Error::EMFILE)?.into());
            }
            // A full channel is tried again, and a closed one shows at the next `receive`.
            let is_full = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
            lookup.is_sent =
                !self.channel.iter().any(|channel| wire::send(channel, &lookup.request, &[]).is_err_and(is_full));
        }
        Ok(())
    }

    fn receive(&mut self, link: &Link) {
        // Bounded, so that a flood of replies cannot stall this process.
        for _ in 0..MAX_LOOKUPS {
            match self.channel.as_ref().map_or(Ok(None), |channel| wire::receive(channel, 0)) {
                Ok(None) => return,
                Ok(Some((NameReply(request, result), _))) => {
                    self.finish(link, |lookup| lookup.request == request, checked(result))
                }
                Err(_) => {
                    self.channel = None;
                    // At a stop housekeeping ends first, which is no failure to report.
                    if !link.page.drain_order().is_some_and(|drain| drain.ending == Ending::Shutdown) {
                        self.finish(link, |lookup| lookup.is_sent, Err("housekeeping was restarted".to_owned()));
                    }
                }
            }
        }
    }

    fn finish(&mut self, link: &Link, is_over: impl Fn(&Lookup) -> bool, result: Result<Value, String>) {
        for lookup in self.lookups.extract_if(.., |lookup| is_over(lookup)) {
            link.store_answer(lookup.ticket, result.clone().map_err(io::Error::other), Vec::new());
        }
    }
}

fn checked(result: Result<Resolved, String>) -> Result<Value, String> {
    match result {
        Ok(Resolved::Addresses(addresses)) => Ok(json!(addresses)),
        Ok(Resolved::Name(name)) => Ok(json!(name.filter(|name| is_host_name(name)))),
        Err(why) => Err(why.chars().filter(|each| !each.is_control()).take(MAX_ERROR_CHARS).collect()),
    }
}
