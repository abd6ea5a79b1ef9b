//! What root does at a child's request, once the child's assignment has been found to permit it.

mod helpers;
mod waiting;

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::AsFd;

use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::helper::{Granted, not_assigned};
use ringlog_ipc::names::NameCommand;
use ringlog_ipc::rotation::{LogPath, RotationCommand, RotationRequest};
use ringlog_ipc::tail::TailRequest;
use ringlog_ipc::wire::printable;
use ringlog_ipc::{Request, Ticket, ToChild};
use ringlog_queue::spool::SpoolDir;
use ringlog_sys::channel::Channel;

use crate::children::{Duty, Slot};
use crate::daemon::Daemon;
use crate::handlers::{HandlerSlot, Handlers};

/// So many messages fit a child's channel with room to spare.
const NOTICES_IN_A_TICK: usize = 64;
/// The rest are left to housekeeping's next sweep.
const MAX_UNANNOUNCED: usize = 16_384;
const MAX_FAULT_BYTES: usize = 500;

#[derive(Default)]
pub struct Requests {
    pub handlers: Handlers,
    helpers: helpers::Helpers,
    /// By helper.
    rotating: HashMap<Pid, LogPath>,
    /// Rotations that those concerned have yet to hear of.
    unannounced: HashSet<LogPath>,
    /// Housekeeping's request, while a writer may still have to complete a write in one of the files.
    deferred: Option<(Pid, Ticket, Request)>,
}

impl Requests {
    pub fn handle(&mut self, daemon: &mut Daemon, index: usize, ticket: Ticket, request: Request) {
        let is_permitted = daemon.children[index].assignment.permits(&request);
        let outcome = if is_permitted { self.carry_out(daemon, index, ticket, request) } else { Err(not_assigned()) };
        outcome.unwrap_or_else(|error| daemon.children[index].refuse(ticket, error));
    }

    pub fn tick(&mut self, daemon: &mut Daemon) {
        self.handlers.tick(daemon);
        for log in self.unannounced.extract_if(|_| true).take(NOTICES_IN_A_TICK) {
            let concerned = daemon.children.iter().filter(|slot| slot.assignment.output(&log.output).is_some());
            concerned.for_each(|slot| slot.send(&ToChild::Rotation(RotationCommand::Rotated(log.clone())), &[]));
        }
        if let Some((asker, ticket, request)) = self.deferred.take()
            && let Some(index) = daemon.children.index_of(asker)
        {
            self.handle(daemon, index, ticket, request);
        }
    }

    pub fn process_ended(&mut self, daemon: &Daemon, status: WaitStatus) {
        let rotated = status.pid().and_then(|pid| self.rotating.remove(&pid));
        self.unannounced.extend(rotated.filter(|_| self.unannounced.len() < MAX_UNANNOUNCED));
        self.helpers.process_ended(daemon, status);
        self.handlers.process_ended(daemon, status);
    }

    pub fn finish(mut self, daemon: &Daemon) {
        self.helpers.kill_all();
        self.handlers.end_all(daemon);
        self.handlers.launchers.finish();
    }

    fn carry_out(&mut self, daemon: &mut Daemon, index: usize, ticket: Ticket, request: Request) -> io::Result<()> {
        if let Request::Tail(TailRequest::Fault { input, kind, text }) = request {
            let Some(process) = &mut daemon.children[index].process else { return Ok(()) };
            match text {
                Some(text) => process.input_faults.insert((input, kind), printable(&text, MAX_FAULT_BYTES)),
                None => process.input_faults.remove(&(input, kind)),
            };
            return Ok(());
        }
        let slot = &daemon.children[index];
        let handler_slot = |output, number| HandlerSlot::of(slot, output, number).ok_or_else(not_assigned);
        match request {
            Request::NewSegment { queue, first } => slot.answer(ticket, create_segment(daemon, slot, &queue, first)),
            Request::OpenResolver => slot.answer(ticket, connect_to_resolver(daemon, slot)),
            Request::Waiting(request) => waiting::handle(daemon, slot, ticket, request)?,
            Request::Handler(HandlerRequest::Start { output, seat: number }) => {
                self.handlers.ask_for(handler_slot(output, number)?, ticket)
            }
            Request::Handler(HandlerRequest::End { output, seat: number, fault }) => {
                self.handlers.replace(&handler_slot(output, number)?, &printable(&fault, MAX_FAULT_BYTES))
            }
            Request::Streams(request) => {
                let (source, process) =
                    slot.sources.get(&request.input).zip(slot.process.as_ref()).ok_or_else(not_assigned)?;
                source.streams.borrow_mut().serve(request, &source.descriptor, &process.channel, ticket)?
            }
            Request::Tail(TailRequest::Journalctl { input, seek }) => slot
                .answer(ticket, self.handlers.launchers.pipe_from(daemon, &slot.assignment.journalctl(&input, seek)?)),
            Request::Tail(request) => {
                let tailed = &slot.sources.get(request.input()).ok_or_else(not_assigned)?.tailed;
                tailed.borrow_mut().collect()?;
                let TailRequest::Close { identity, .. } = &request else {
                    return self.helpers.serve(daemon, slot, ticket, Request::Tail(request)).map(drop);
                };
                // The reader closes last, so that freeing a large deleted file does not hold up the supervisor.
                tailed.borrow_mut().release(identity);
                slot.answer(ticket, Ok(((), Vec::new())));
            }
            Request::Rotation(ref it @ (RotationRequest::Rotate { .. } | RotationRequest::RotateMany { .. })) => {
                let log = LogPath { output: it.subject().0.clone(), path: it.subject().1.into() };
                self.rotating.insert(self.helpers.serve(daemon, slot, ticket, request)?, log);
            }
            Request::Rotation(ref rotation) if is_recovering(daemon, rotation.subject().0) => {
                self.deferred = slot.pid().map(|asker| (asker, ticket, request));
            }
            request => _ = self.helpers.serve(daemon, slot, ticket, request)?,
        }
        Ok(())
    }
}

/// Housekeeping gets the other end of the channel, with what this child may ask of it.
fn connect_to_resolver(daemon: &Daemon, asker: &Slot) -> Granted<()> {
    let housekeeping = daemon.children.housekeeping().ok_or_else(|| io::Error::other("housekeeping is not running"))?;
    let (hosts, reverse) = (asker.assignment.hosts().map(str::to_owned).collect(), asker.assignment.looks_up_senders());
    let (ours, theirs) = Channel::pair()?;
    // If this is not delivered, the child sees its channel close.
    housekeeping
        .send(&ToChild::Names(NameCommand::Serve { client: asker.id().clone(), hosts, reverse }), &[theirs.as_fd()]);
    Ok(((), vec![ours.into()]))
}

fn is_recovering(daemon: &Daemon, output: &String) -> bool {
    daemon.children.iter().any(|slot| slot.assignment.process.outputs.contains(output) && !slot.is_ready())
}

/// For a reader that must drain while its ring is full. A reader may open no file itself.
fn create_segment(daemon: &Daemon, asker: &Slot, queue: &str, first: u64) -> Granted<()> {
    if !matches!(asker.duty, Duty::Drain(_)) || daemon.queues.get(queue).is_none_or(|q| q.fill().published != first) {
        return Err(not_assigned());
    }
    let dir = SpoolDir(daemon.queues.open_spool(queue)?.into());
    if daemon.children.iter().any(|slot| slot.lacks_spool(queue)) {
        return Err(io::Error::other("its worker could not be given the spool"));
    }
    Ok(((), vec![dir.create(first)?.into()]))
}
