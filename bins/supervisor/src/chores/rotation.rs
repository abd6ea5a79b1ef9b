//! Checks requests about rotation, has helpers carry them out, and tells those concerned of each rotation.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::unistd::Pid;
use ringlog_plan::{Destination, FileTarget, Role, Rotation};

use super::archives::Archives;
use super::sweep::sweep;
use super::turns::{Subject, Turns};
use crate::Supervisor;
use crate::services::{Granted, not_assigned};
use ringlog_ipc::rotation::{Draft, LogPath, RotationCommand, RotationRequest};
use ringlog_ipc::{Assignment, FileIdentity, Ticket, ToChild};

/// So many orders fit a child's channel with room to spare.
const NOTICES_IN_A_TICK: usize = 64;
/// The rest are left to housekeeping's next sweep.
const MAX_UNANNOUNCED: usize = 16_384;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Default)]
pub struct Rotations {
    under_way: Vec<(Pid, LogPath)>,
    unannounced: HashSet<LogPath>,
    /// Housekeeping's request, while a writer may still have to complete a write in one of the files.
    held: Option<(Pid, Ticket, RotationRequest)>,
}

impl Supervisor {
    pub(crate) fn handle_rotation_request(&mut self, slot: usize, ticket: Ticket, request: RotationRequest) {
        let assignment = self.slots[slot].assignment.clone();
        let Some((output, target, rotation)) = permit(&assignment, &request) else {
            return self.answer::<()>(slot, ticket, Err(not_assigned()));
        };
        let is_recovering =
            self.slots.iter().any(|slot| slot.assignment.process.outputs.contains(output) && !slot.is_ready());
        let Some(asker) = self.pid_in(slot) else { return };
        let run_dir = self.instance.run_dir.clone();
        let turns = Turns { run_dir: &run_dir, asker };
        match request {
            RotationRequest::Rotate { log, identity, busy } => {
                let rotate = || {
                    let _turn = turns.take(Subject::LiveFile, &log.path)?;
                    rotate(&log, target, rotation, identity, busy)
                };
                let helper = self.serve_with(slot, ticket, &[], |_| (rotate(), 0));
                self.chores.rotations.under_way.extend(helper.map(|pid| (pid, log)));
            }
            _ if is_recovering => self.chores.rotations.held = Some((asker, ticket, request)),
            RotationRequest::Sweep { .. } => {
                self.serve(slot, ticket, |_| Ok((sweep(target, rotation, &turns), Vec::new())))
            }
            RotationRequest::Tidy { log, compress } => self.serve(slot, ticket, |_| {
                let _turn = turns.take(Subject::Drafts, &log.path)?;
                tidy(&log, target, rotation, compress)
            }),
            RotationRequest::Publish { log, draft } => self.serve(slot, ticket, |_| {
                let _turn = turns.take(Subject::Drafts, &log.path)?;
                Ok((archives(&log, target)?.publish(draft)?, Vec::new()))
            }),
        }
    }

    pub(super) fn tick_rotations(&mut self) {
        let Rotations { under_way, unannounced, held, .. } = &mut self.chores.rotations;
        let ended: Vec<_> = under_way.extract_if(.., |(pid, _)| !self.helpers.is_running(*pid)).collect();
        unannounced.extend(ended.into_iter().map(|(_, log)| log).take(MAX_UNANNOUNCED - unannounced.len()));
        for log in unannounced.extract_if(|_| true).take(NOTICES_IN_A_TICK) {
            let concerned = self.slots.iter().filter(|slot| slot.assignment.output(&log.output).is_some());
            concerned.for_each(|slot| slot.order(&ToChild::Rotation(RotationCommand::Rotated(log.clone())), &[]));
        }
        if let Some((asker, ticket, request)) = held.take()
            && let Some(slot) = self.housekeeper().filter(|&slot| self.pid_in(slot) == Some(asker))
        {
            self.handle_rotation_request(slot, ticket, request);
        }
    }
}

/// The output that the request is about, if this process may make it.
fn permit<'a>(
    assignment: &'a Assignment,
    request: &RotationRequest,
) -> Option<(&'a String, &'a FileTarget, &'a Rotation)> {
    let (name, path) = match request {
        RotationRequest::Sweep { output } => (output, None),
        RotationRequest::Rotate { log, .. }
        | RotationRequest::Tidy { log, .. }
        | RotationRequest::Publish { log, .. } => (&log.output, Some(&log.path)),
    };
    let output = assignment.output(name)?;
    let Destination::File(target) = &output.to else { return None };
    let (rotation, is_housekeeping) = (target.rotate.as_ref()?, assignment.process.id.role == Role::Housekeeping);
    let is_its_job = match request {
        RotationRequest::Rotate { .. } => assignment.process.outputs.contains(name),
        RotationRequest::Tidy { compress: true, .. } | RotationRequest::Publish { .. } => {
            is_housekeeping && rotation.compress
        }
        RotationRequest::Tidy { .. } | RotationRequest::Sweep { .. } => is_housekeeping,
    };
    (is_its_job && path.is_none_or(|path| path.len() <= MAX_PATH_BYTES)).then_some((&output.name, target, rotation))
}

/// The helper checks the path, since a child can choose one that takes long to check.
fn archives(log: &LogPath, target: &FileTarget) -> io::Result<Archives> {
    if !target.path.could_render(&log.path) {
        return Err(not_assigned());
    }
    Archives::of(Path::new(OsStr::from_bytes(&log.path)))
}

fn rotate(log: &LogPath, target: &FileTarget, rotation: &Rotation, identity: FileIdentity, busy: bool) -> Granted<()> {
    let mut archives = archives(log, target)?;
    // A file that only takes another's place must not count against `max_created`.
    archives.rotate(identity, busy && target.path.fixed().is_none())?;
    if target.max_size.is_some() {
        // A disk budget must hold however far housekeeping lags. It is housekeeping that reports a failure.
        let _ = archives.prune(rotation, false);
    }
    Ok(((), Vec::new()))
}

fn tidy(log: &LogPath, target: &FileTarget, rotation: &Rotation, compress: bool) -> Granted<Option<Draft>> {
    let mut archives = archives(log, target)?;
    archives.prune(rotation, compress)?;
    match archives.oldest_plain() {
        Some(stamp) if compress => {
            archives.begin_draft(stamp).map(|(draft, files)| (Some(draft), files.map(Into::into).into()))
        }
        Some(_) if rotation.compress => archives.remove_drafts().map(|()| (None, Vec::new())),
        _ => Ok((None, Vec::new())),
    }
}
