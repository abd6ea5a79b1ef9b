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
use ringlog_ipc::helper::{Granted, Job, not_assigned};
use ringlog_ipc::rotation::{ArchiveId, Draft, LogPath, RotationRequest};
use ringlog_plan::{Destination, FileTarget, Rotation};
use serde_json::{Value, json};
use sweep::{Purpose, Sweep, Swept};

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
    let sweep = |purpose| Sweep::new(target, rotation, &lock, job.created, purpose).run();
    match request {
        RotationRequest::Sweep { .. } => {
            let Swept { to_compress, first_failure, .. } = sweep(Purpose::Tidy);
            Ok((json!((to_compress, first_failure)), Vec::new()))
        }
        &RotationRequest::RotateMany { written_since, at_least, .. } if target.path.fixed().is_none() => {
            let are_enough = at_least == 0 || sweep(Purpose::Count { written_since }).due >= at_least;
            let Swept { rotated, first_failure, .. } =
                if are_enough { sweep(Purpose::Rotate { written_since }) } else { Swept::default() };
            Ok((json!((rotated, first_failure)), Vec::new()))
        }
        RotationRequest::RotateMany { .. } => Err(not_assigned()),
        RotationRequest::Rotate { log, identity, busy } => {
            let _lock = lock.take(Subject::LiveFile, path)?;
            let mut archives = archives(log, target, rotation)?.listed()?;
            let is_rotated = archives.rotate(*identity, *busy && target.path.fixed().is_none(), job.created)?;
            archives.prune_after_rotation(target);
            Ok((json!(is_rotated), Vec::new()))
        }
        RotationRequest::Tidy { log, compress } => {
            let _lock = lock.take(drafts, path)?;
            tidy(log, target, rotation, *compress).map(|(draft, files)| (json!(draft), files))
        }
        RotationRequest::Compress { log, stamp } => {
            let _lock = lock.take(drafts, path)?;
            match archives(log, target, rotation)?.begin_draft(ArchiveId::Stamped(*stamp)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((Value::Null, Vec::new())),
                begun => begun.map(|(draft, files)| (json!(draft), files.map(Into::into).into())),
            }
        }
        RotationRequest::Publish { log, draft } => {
            let _lock = lock.take(drafts, path)?;
            let archives = archives(log, target, rotation)?;
            let archives = if draft.numbered.is_some() { archives.listed()? } else { archives };
            Ok((json!(archives.publish(*draft)?), Vec::new()))
        }
    }
}

fn archives(log: &LogPath, target: &FileTarget, rotation: &Rotation) -> io::Result<Archives> {
    if !target.path.could_render(&log.path) {
        return Err(not_assigned());
    }
    Archives::of(Path::new(OsStr::from_bytes(&log.path)), rotation)
}

fn tidy(log: &LogPath, target: &FileTarget, rotation: &Rotation, compress: bool) -> Granted<Option<Draft>> {
    let mut archives = archives(log, target, rotation)?.listed()?;
    archives.prune(compress)?;
    match archives.next_to_compress() {
        Some(id) if compress => {
            archives.begin_draft(id).map(|(draft, files)| (Some(draft), files.map(Into::into).into()))
        }
        Some(_) if rotation.compress => archives.remove_drafts().map(|()| (None, Vec::new())),
        _ => Ok((None, Vec::new())),
    }
}
