//! Carries out requests about rotation.

mod archives;
mod lock;
mod sweep;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use archives::Archives;
use lock::{RotationLock, Subject};
use ringlog_ipc::FileIdentity;
use ringlog_ipc::helper::{Granted, Job, not_assigned};
use ringlog_ipc::rotation::{Draft, LogPath, RotationRequest};
use ringlog_plan::{Destination, FileTarget, Rotation};
use serde_json::{Value, json};

pub fn serve(job: &Job, request: &RotationRequest) -> Granted<Value> {
    let (output, path) = request.subject();
    let Some(Destination::File(target @ FileTarget { rotate: Some(rotation), .. })) =
        job.assignment.output(output).map(|output| &output.to)
    else {
        return Err(not_assigned());
    };
    let lock = RotationLock { run_dir: &job.settings.run_dir, asker: job.asker };
    // A rotation renames every numbered archive, so it must not overlap with any other work on them.
    let drafts = if rotation.numbers().is_some() { Subject::LiveFile } else { Subject::Drafts };
    match request {
        RotationRequest::Sweep { .. } => Ok((json!(sweep::sweep(target, rotation, &lock)), Vec::new())),
        RotationRequest::Rotate { log, identity, busy } => {
            let _lock = lock.take(Subject::LiveFile, path)?;
            rotate(log, target, rotation, *identity, *busy).map(|is_rotated| (json!(is_rotated), Vec::new()))
        }
        RotationRequest::Tidy { log, compress } => {
            let _lock = lock.take(drafts, path)?;
            tidy(log, target, rotation, *compress).map(|(draft, files)| (json!(draft), files))
        }
        RotationRequest::Publish { log, draft } => {
            let _lock = lock.take(drafts, path)?;
            Ok((json!(archives(log, target, rotation)?.publish(*draft)?), Vec::new()))
        }
    }
}

fn archives(log: &LogPath, target: &FileTarget, rotation: &Rotation) -> io::Result<Archives> {
    if !target.path.could_render(&log.path) {
        return Err(not_assigned());
    }
    Archives::of(Path::new(OsStr::from_bytes(&log.path)), rotation)
}

fn rotate(
    log: &LogPath,
    target: &FileTarget,
    rotation: &Rotation,
    identity: FileIdentity,
    busy: bool,
) -> io::Result<bool> {
    let mut archives = archives(log, target, rotation)?;
    // A file that only takes another's place must not count against `max_created`.
    let is_rotated = archives.rotate(identity, busy && target.path.fixed().is_none())?;
    if target.max_size.is_some() {
        // A disk budget must hold however far housekeeping lags. It is housekeeping that reports a failure.
        let _ = archives.prune(false);
    } else if rotation.numbers().is_some() {
        // So that nobody meets the expired one.
        let _ = archives.prune(rotation.compress);
    }
    Ok(is_rotated)
}

fn tidy(log: &LogPath, target: &FileTarget, rotation: &Rotation, compress: bool) -> Granted<Option<Draft>> {
    let mut archives = archives(log, target, rotation)?;
    archives.prune(compress)?;
    match archives.next_to_compress() {
        Some(id) if compress => {
            archives.begin_draft(id).map(|(draft, files)| (Some(draft), files.map(Into::into).into()))
        }
        Some(_) if rotation.compress => archives.remove_drafts().map(|()| (None, Vec::new())),
        _ => Ok((None, Vec::new())),
    }
}
