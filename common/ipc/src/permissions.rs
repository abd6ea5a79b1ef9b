//! Which requests a child may make. The supervisor asks this before it does anything for one.

use std::path::Path;

use ringlog_plan::{Destination, Role, Source};

use crate::dead_letters::DeadLetterRequest;
use crate::handlers::HandlerRequest;
use crate::index::{IndexRequest, Store};
use crate::names::NameRequest;
use crate::rotation::RotationRequest;
use crate::waiting::WaitingRequest;
use crate::{Assignment, MAX_LOGS_IN_A_REQUEST, Request};

const MAX_PATH_BYTES: usize = 4096;

impl Assignment {
    /// The destination of an output that this process writes.
    pub fn destination(&self, output: &str) -> Option<&Destination> {
        self.output(output).filter(|output| self.process.outputs.contains(&output.name)).map(|output| &output.to)
    }

    /// A path in a request is checked by its helper, since a child can choose one that takes long to check.
    pub fn permits(&self, request: &Request) -> bool {
        match request {
            Request::Quarantine | Request::OpenAuthorities | Request::Waiting(WaitingRequest::List) => true,
            Request::OpenLog { output, .. } => matches!(self.destination(output), Some(Destination::File(_))),
            Request::OpenLogs { output, paths } => {
                paths.len() <= MAX_LOGS_IN_A_REQUEST && matches!(self.destination(output), Some(Destination::File(_)))
            }
            Request::NewSegment { queue, .. } => self.gives.iter().any(|own| own.name == *queue),
            Request::Waiting(WaitingRequest::Open { output, .. } | WaitingRequest::Remove { output, .. })
            | Request::Name(NameRequest::Device { output })
            | Request::OpenDevice { output }
            | Request::OpenTerminals { output } => self.destination(output).is_some(),
            Request::OpenSecret(path) => self.names_secret(path),
            Request::Tail(request) => self.read_inputs().any(|input| input.name == request.input()),
            Request::Streams(request) => self.process.inputs.contains(&request.input),
            Request::Rotation(request) => self.permits_rotation(request),
            Request::Index(IndexRequest::Open { output, .. }) => self.destination(output).is_some(),
            Request::Index(IndexRequest::Sync(_) | IndexRequest::Survey(_)) => !self.stores().is_empty(),
            Request::Handler(HandlerRequest::Start { output, seat } | HandlerRequest::End { output, seat, .. }) => {
                matches!(self.destination(output), Some(Destination::Program(target)) if *seat < target.handlers)
            }
            Request::Handler(HandlerRequest::OpenNote { output, .. } | HandlerRequest::RemoveNote { output, .. })
            | Request::DeadLetters(DeadLetterRequest { output, .. }) => {
                self.destination(output).is_some_and(|to| to.profile().can_refuse)
            }
            Request::OpenResolver => self.looks_up_senders() || self.hosts().next().is_some(),
            Request::Monitor(request) => self.monitor.as_ref().is_some_and(|job| job.permits(request)),
            Request::Name(_) => false,
        }
    }

    /// The directories of indexes and seals that it takes care of.
    pub fn stores(&self) -> &'static [Store] {
        if self.process.id.role == Role::Housekeeping { Store::of(&self.outputs) } else { &[] }
    }

    /// The names that housekeeping looks up for it.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().flat_map(|output| output.to.needs().hosts)
    }

    pub fn looks_up_senders(&self) -> bool {
        (self.process.parses || self.tracks_senders()) && self.names.as_ref().is_some_and(|names| names.lookup)
    }

    fn names_secret(&self, path: &Path) -> bool {
        let mut servers = self.read_inputs().filter_map(|input| match &input.source {
            Source::Tcp(listen) | Source::Relp(listen) => listen.tls.as_ref(),
            _ => None,
        });
        servers.any(|tls| [&tls.certificate, &tls.key].into_iter().chain(&tls.client_ca).any(|named| named == path))
            || self.outputs.iter().any(|output| output.to.needs().secret_files().any(|named| named == path))
    }

    fn permits_rotation(&self, request: &RotationRequest) -> bool {
        let (output, path) = request.subject();
        let Some(Destination::File(target)) = self.output(output).map(|output| &output.to) else { return false };
        let is_housekeeping = self.process.id.role == Role::Housekeeping;
        let is_its_job = |compress| match request {
            RotationRequest::Rotate { .. } | RotationRequest::RotateMany { .. } => self.destination(output).is_some(),
            RotationRequest::Tidy { compress: true, .. }
            | RotationRequest::Compress { .. }
            | RotationRequest::Publish { .. } => is_housekeeping && compress,
            RotationRequest::Tidy { .. } | RotationRequest::Sweep { .. } => is_housekeeping,
        };
        target.rotate.is_some_and(|rotation| is_its_job(rotation.compress)) && path.len() <= MAX_PATH_BYTES
    }
}
