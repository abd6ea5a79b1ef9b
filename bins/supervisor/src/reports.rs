//! What children say. A child may have been taken over, so all of it is bounded and checked.

use std::io;
use std::time::{Duration, Instant};

use ringlog_plan::Source;
use ringlog_syslog::Severity;

use super::Supervisor;
use super::children::Duty;
use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::names::NameRequest;
use ringlog_ipc::{FromChild, Request, Ticket, wire};

const REPORTS_IN_A_ROW: usize = 256;
const MAX_LOGS: u32 = 100;
const LOG_PERIOD: Duration = Duration::from_secs(5);
const MAX_ERROR_BYTES: usize = 500;

/// Limits how much one child may log.
#[derive(Default)]
pub struct Chatter {
    period_start: Option<Instant>,
    logs: u32,
}

impl Supervisor {
    pub(super) fn read_reports(&mut self) {
        (0..self.slots.len()).for_each(|index| self.read_reports_of(index));
    }

    pub(super) fn read_reports_of(&mut self, index: usize) {
        for _ in 0..REPORTS_IN_A_ROW {
            let Some(process) = self.slots[index].process.as_mut().filter(|process| !process.silent) else { return };
            match wire::receive(&process.channel, 0) {
                Ok(Some((report, _))) => self.handle_report(index, report),
                Ok(None) => return,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    process.silent = true;
                    self.slots[index].kill("it broke the protocol");
                }
                // A child that died with orders unread shows as a reset, ahead of its last words.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
                Err(_) => process.silent = true,
            }
        }
    }

    fn handle_report(&mut self, index: usize, report: FromChild) {
        let slot = &mut self.slots[index];
        match report {
            FromChild::Ready { sandbox } => {
                let layers = sandbox.iter().take(8).map(|layer| printable(layer, 80)).collect();
                if let Some(process) = &mut slot.process {
                    process.sandbox = Some(layers);
                }
            }
            FromChild::Paused if matches!(slot.duty, Duty::Drain(_)) => slot.duty = Duty::Done,
            FromChild::Paused => slot.kill("it paused unasked"),
            FromChild::Log(severity, text) => self.log_for(index, severity, &text),
            FromChild::Output { name, state, error } => {
                self.note_health(index, name, Some(state), error.map(|error| printable(&error, MAX_ERROR_BYTES)))
            }
            FromChild::OutputError { output, error } => {
                self.note_health(index, output, None, Some(printable(&error, MAX_ERROR_BYTES)))
            }
            FromChild::NotRotated { output, error } if slot.assignment.process.outputs.contains(&output) => {
                let error = printable(&error, MAX_ERROR_BYTES);
                self.rotation_failed(&output, &error);
                self.note_health(index, output, None, Some(error));
            }
            FromChild::NotRotated { .. } => {}
            FromChild::Confirmed(serial) => self.rotation_confirmed(index, serial),
            FromChild::InputEnded(name) => {
                let only_stdin =
                    self.plan.inputs.iter().all(|i| matches!(i.source, Source::Stdin { .. } | Source::Internal));
                self.input_ended |= only_stdin && slot.assignment.process.inputs.contains(&name);
            }
            FromChild::Names(_) => {}
            FromChild::Ask(ticket, request) => self.handle_request(index, ticket, request),
        }
    }

    fn handle_request(&mut self, index: usize, ticket: Ticket, request: Request) {
        use super::services as serve;
        match request {
            Request::OpenLog { output, path, identity } => self.open_log(index, ticket, output, path, identity),
            Request::Quarantine => {
                let state_dir = self.plan.settings.state_dir.clone();
                self.serve(index, ticket, |assignment| serve::quarantine::create_file(&state_dir, assignment));
            }
            Request::NewSegment { queue, first } => self.create_segment(index, ticket, &queue, first),
            Request::Waiting(request) => self.handle_waiting_request(index, ticket, request),
            Request::OpenDevice { output } => {
                self.serve(index, ticket, |assignment| serve::device::open(assignment, &output))
            }
            Request::OpenTerminals { output } => {
                self.serve(index, ticket, |assignment| serve::terminals::open(assignment, &output))
            }
            Request::OpenSecret(path) => self.serve(index, ticket, |assignment| serve::secret::open(assignment, &path)),
            Request::OpenAuthorities => self.serve(index, ticket, |_| serve::authorities::open()),
            Request::Tail(request) => self.handle_tail_request(index, ticket, request),
            Request::Rotation(request) => self.handle_rotation_request(index, ticket, request),
            Request::Handler(HandlerRequest::Start { output, .. })
                if let Some(error) = self.missing_handler_user(index, &output) =>
            {
                self.answer::<()>(index, ticket, Err(error))
            }
            Request::Handler(request) => self.handle_handler_request(index, ticket, request),
            Request::Name(NameRequest::Device { output }) => {
                self.serve(index, ticket, |assignment| serve::device::find(assignment, &output))
            }
            Request::Name(_) => self.answer::<()>(index, ticket, Err(serve::not_assigned())),
            Request::OpenResolver => self.answer(index, ticket, self.open_resolver(index).map(|end| ((), vec![end]))),
        }
    }

    fn log_for(&mut self, index: usize, severity: Severity, text: &str) {
        let slot = &mut self.slots[index];
        let Some(chatter) = slot.process.as_mut().map(|process| &mut process.chatter) else { return };
        if chatter.period_start.is_none_or(|start| start.elapsed() >= LOG_PERIOD) {
            *chatter = Chatter { period_start: Some(Instant::now()), logs: 0 };
        }
        chatter.logs = chatter.logs.saturating_add(1);
        // No child may put words on everyone's terminal, or pass for another.
        let severity = if severity.code() < Severity::ERR.code() { Severity::ERR } else { severity };
        match chatter.logs {
            ..=MAX_LOGS => self.diagnostics.add(severity, format!("{}: {text}", slot.id())),
            count if count == MAX_LOGS + 1 => {
                tracing::warn!("{} logs too much, and is ignored for a few seconds", slot.id())
            }
            _ => {}
        }
    }
}

fn printable(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].replace(char::is_control, "?")
}
