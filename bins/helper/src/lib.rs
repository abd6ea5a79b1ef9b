//! The processes that the supervisor forks without executing anything: helpers, the launcher and reapers.
//!
//! A helper is root, and lives for one request. It opens or renames what a child may not, which can hang on a dead
//! mount, and answers the child itself. It trusts no path in a request. After its SIGKILL the child asks again.

mod bookmark;
mod dead_letters;
mod device;
mod index;
mod journalctl;
mod launcher;
mod log_file;
mod metrics;
mod reaper;
mod rotation;
mod standard_stream;
mod state_files;
mod tail;
mod terminals;
pub mod unprivileged;

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

pub use launcher::run_if_launcher;
use nix::fcntl::OFlag;
use nix::libc;
use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::helper::{ForkedCode, Granted, Job, answer, not_assigned};
use ringlog_ipc::monitor::{MonitorJob, MonitorRequest};
use ringlog_ipc::names::NameRequest;
use ringlog_ipc::tail::TailRequest;
use ringlog_ipc::{Request, wire};
use ringlog_plan::{Destination, Source};
use ringlog_sys::poll::wait_writable;
use ringlog_sys::safe_path::SafePath;
use serde::Serialize;
use serde_json::{Value, json};

pub const FORKED_CODE: ForkedCode = ForkedCode { serve, launcher: launcher::run, reaper: reaper::run };

/// This user's processes may have too many descriptors on their way, which passes once their receivers take them.
const CROWDING_TIMEOUT: Duration = Duration::from_secs(10);
const CROWDING_RETRY: Duration = Duration::from_millis(10);

fn serve(job: Job) -> i32 {
    let mut flags = 0;
    let (message, descriptors) = answer(job.ticket, carry_out(&job, &mut flags));
    let (descriptors, start): (Vec<_>, _) = (descriptors.iter().map(AsFd::as_fd).collect(), Instant::now());
    while let Err(error) = wire::send(job.channel, &message, &descriptors) {
        match error.raw_os_error() {
            Some(libc::EAGAIN) => _ = wait_writable(job.channel, Duration::from_secs(1)),
            Some(libc::ETOOMANYREFS) if start.elapsed() < CROWDING_TIMEOUT => std::thread::sleep(CROWDING_RETRY),
            _ => {
                // If this fails too, the child has died.
                let _ = wire::send(job.channel, &answer::<()>(job.ticket, Err(error)).0, &[]);
                break;
            }
        }
    }
    flags
}

fn carry_out(job: &Job, flags: &mut i32) -> Granted<Value> {
    let state_dir = &job.settings.state_dir;
    let destination = |output: &str| job.assignment.destination(output).ok_or_else(not_assigned);
    match &job.request {
        Request::OpenLog { output, path, identity } if let Destination::File(target) = destination(output)? => {
            to_json(log_file::open(target, path, *identity, job.created, flags))
        }
        Request::OpenLogs { output, paths } if let Destination::File(target) = destination(output)? => {
            to_json(log_file::open_all(target, paths, job.created, flags))
        }
        Request::Quarantine => to_json(state_files::create_in_quarantine(state_dir, job.assignment)),
        Request::OpenDevice { output } => to_json(device::open(destination(output)?)),
        Request::Name(NameRequest::Device { output }) => to_json(device::find(destination(output)?)),
        Request::OpenTerminals { output } => to_json(terminals::open(job.assignment, output)),
        Request::OpenSecret(path) => open_to_read(path),
        Request::OpenAuthorities => {
            // `SSL_CERT_FILE` overrides the usual places.
            let missing = || io::Error::other("none are installed; install ca-certificates, or set `ca`");
            open_to_read(&std::path::absolute(openssl_probe::probe().cert_file.ok_or_else(missing)?)?)
        }
        Request::Tail(request) => serve_input(job, request),
        Request::Monitor(request) => serve_monitor(job, request),
        Request::Rotation(request) => rotation::serve(job, request),
        Request::Index(request) => index::serve(job, request),
        Request::DeadLetters(request) => {
            let files = job.assignment.output(&request.output).and_then(|output| output.dead_letters.as_ref());
            to_json(dead_letters::serve(&files.ok_or_else(not_assigned)?.base, request.form, &request.job))
        }
        Request::Handler(HandlerRequest::OpenNote { output, new }) => {
            to_json(state_files::open_delivered(state_dir, output, *new))
        }
        Request::Handler(HandlerRequest::RemoveNote { output, keep }) => {
            to_json(state_files::remove_delivered(state_dir, output, *keep))
        }
        _ => Err(not_assigned()),
    }
}

fn serve_monitor(job: &Job, request: &MonitorRequest) -> Granted<Value> {
    match (&job.assignment.monitor, request) {
        (Some(MonitorJob::File(file)), MonitorRequest::OpenDraft) => to_json(metrics::open_draft(&file.path)),
        (Some(MonitorJob::File(file)), MonitorRequest::PublishDraft) => to_json(metrics::publish_draft(&file.path)),
        (_, MonitorRequest::OpenSenders { is_damaged }) => {
            to_json(state_files::open_senders(&job.settings.state_dir, *is_damaged))
        }
        _ => Err(not_assigned()),
    }
}

fn serve_input(job: &Job, request: &TailRequest) -> Granted<Value> {
    let (input, (inotify, inbox)) = job.assignment.input(request.input()).zip(job.tail).ok_or_else(not_assigned)?;
    let inotify = matches!(&input.source, Source::Tail(tail) if tail.poll.is_none()).then_some(inotify);
    match (&input.source, request) {
        (Source::Tail(tail), TailRequest::List { .. }) => Ok((json!(tail::list(tail, inotify)?), Vec::new())),
        (Source::Tail(tail), TailRequest::Probe { .. }) => Ok((json!(tail::list(tail, None)?.digest), Vec::new())),
        (Source::Tail(tail), TailRequest::Open { paths, .. }) => to_json(tail::open_all(tail, paths, inotify, inbox)),
        // A helper can wait until the kernel takes so many descriptors.
        (Source::Tail(_), TailRequest::Inherit { .. }) => {
            let copies = job.inherited.iter().map(|(_, file)| file.try_clone()).collect::<io::Result<_>>()?;
            Ok((json!(Vec::from_iter(job.inherited.iter().map(|(kept, _)| kept))), copies))
        }
        (Source::Tail(_) | Source::Kernel(_) | Source::Journal(_), TailRequest::Bookmark { is_damaged, .. }) => {
            to_json(bookmark::open(&job.settings.state_dir, &input.name, *is_damaged))
        }
        (Source::Kernel(kernel), TailRequest::BootId { .. }) => to_json(tail::read_line(&kernel.boot_id)),
        (Source::Journal(_), TailRequest::BootId { .. }) => to_json(tail::read_line(ringlog_plan::BOOT_ID.as_ref())),
        (Source::Journal(journal), TailRequest::CursorFile { .. }) if let Some(path) = &journal.cursor_file => {
            to_json(tail::read_line(path))
        }
        _ => Err(not_assigned()),
    }
}

fn open_to_read(path: &Path) -> Granted<Value> {
    Ok((Value::Null, vec![SafePath::find(path, None)?.open(OFlag::O_RDONLY, 0)?.into()]))
}

fn to_json<T: Serialize>(granted: Granted<T>) -> Granted<Value> {
    granted.and_then(|(value, descriptors)| Ok((serde_json::to_value(value)?, descriptors)))
}
