//! What children say. A child may have been taken over, so all of it is bounded and checked.

use std::io;

use ringlog_ipc::diagnostics::Severity;
use ringlog_ipc::monitor::{MonitorRequest, StatusAnswer};
use ringlog_ipc::wire::{self, printable};
use ringlog_ipc::{FromChild, OutputState, Request};
use ringlog_plan::Source;

use crate::children::{Duty, Slot};
use crate::control::Server;
use crate::daemon::Daemon;
use crate::reload::Reloader;
use crate::requests::Requests;

const MESSAGES_IN_A_ROW: usize = 256;
const MAX_ERROR_BYTES: usize = 500;

pub fn read(daemon: &mut Daemon, reloader: &Reloader, requests: &mut Requests, control: &mut Server, index: usize) {
    for _ in 0..MESSAGES_IN_A_ROW {
        let Slot { process, assignment, .. } = &mut daemon.children[index];
        let Some(process) = process.as_mut().filter(|process| !process.silent) else { return };
        match wire::receive(&process.channel, 0) {
            Ok(Some((FromChild::Ask(ticket, request @ Request::Monitor(MonitorRequest::Status)), _)))
                if assignment.permits(&request) =>
            {
                let status = crate::status::gather(daemon, reloader.state());
                let answer = StatusAnswer { status, is_starting: daemon.is_starting && !daemon.is_upgraded };
                daemon.children[index].answer(ticket, Ok((answer, Vec::new())));
            }
            Ok(Some((FromChild::Ask(ticket, request), _))) => requests.handle(daemon, index, ticket, request),
            Ok(Some((message, _))) => handle(daemon, control, index, message),
            Ok(None) => return,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                process.silent = true;
                daemon.children[index].kill("it broke the protocol");
            }
            // A child that died with messages unread shows as a reset, ahead of its last words.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
            Err(_) => process.silent = true,
        }
    }
}

fn handle(daemon: &mut Daemon, control: &mut Server, index: usize, message: FromChild) {
    let slot = &mut daemon.children[index];
    let (id, Some(process)) = (&slot.assignment.process.id, &mut slot.process) else { return };
    match message {
        FromChild::Ready { sandbox } => {
            process.sandbox = Some(sandbox.iter().take(8).map(|layer| printable(layer, 80)).collect())
        }
        FromChild::Paused if matches!(slot.duty, Duty::Drain(_)) => slot.duty = Duty::Done,
        FromChild::Log(severity, text) if process.log_limit.allows(None) => {
            // No child may put words on everyone's terminal, or pass for another.
            let severity = if severity.code() < Severity::ERR.code() { Severity::ERR } else { severity };
            daemon.own_log.add(severity, format!("{id}: {text}"));
        }
        FromChild::Log(..) if process.log_limit.left_out == 1 => {
            tracing::warn!("{id} logs too much, and is ignored for a few seconds")
        }
        FromChild::Output { name, state, error } => note_health(daemon, index, name, Some(state), error),
        FromChild::OutputError { output, error } => note_health(daemon, index, output, None, Some(error)),
        FromChild::NotRotated { output, error } if slot.assignment.destination(&output).is_some() => {
            control.rotations().for_each(|rotation| rotation.failed(&output, &printable(&error, MAX_ERROR_BYTES)));
            note_health(daemon, index, output, None, Some(error));
        }
        FromChild::Confirmed(serial) => {
            control.rotations().for_each(|rotation| rotation.confirmed(process.pid, serial))
        }
        FromChild::Senders(senders) if slot.assignment.tracks_senders() => process.senders = Some(senders),
        FromChild::Indexed(news) if slot.writes_files() => daemon.children.pass_on(news),
        FromChild::InputEnded(name) => {
            let only_stdin =
                daemon.plan.inputs.iter().all(|i| i.source.is_own() || matches!(i.source, Source::Stdin { .. }));
            daemon.input_ended |= only_stdin && slot.assignment.process.inputs.contains(&name);
        }
        FromChild::Log(..) => {}
        _ => slot.kill("it broke the protocol"),
    }
}

/// Takes note of an error, and of the state if there is one, for an output that the slot's process writes.
fn note_health(daemon: &mut Daemon, index: usize, name: String, state: Option<OutputState>, error: Option<String>) {
    let slot = &mut daemon.children[index];
    let own = slot.assignment.output(&name).filter(|_| slot.assignment.process.outputs.contains(&name));
    // It may be draining under an earlier config.
    let is_current = own.is_some_and(|own| daemon.plan.outputs.contains(own));
    let Some(process) = slot.process.as_mut().filter(|_| is_current) else { return };
    process.output_states.extend(state.map(|state| (name.clone(), state)));
    daemon.health.last_errors.extend(error.map(|error| (name, printable(&error, MAX_ERROR_BYTES))));
}
