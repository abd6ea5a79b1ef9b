//! The launcher: starts handler programs, each in a process as plain as a shell would give it.
//!
//! A seccomp filter is inherited, so the supervisor forks the launcher before it installs its own. The launcher hears
//! only the supervisor, and ends with it. Handlers are the supervisor's children, so they outlive a launcher.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Uid, User, dup2_stderr, dup2_stdin, dup2_stdout, geteuid, setsid};
use ringlog_ipc::handlers::PLAIN_PIPE_BYTES;
use ringlog_ipc::helper::ToLauncher;
use ringlog_ipc::{Failure, wire};
use ringlog_plan::{HandlerProtocol, ProgramTarget};
use ringlog_sys::channel::Channel;
use ringlog_sys::exec;
use ringlog_sys::privilege::{become_user, renounce_privileges};
use ringlog_sys::process::{JOB_FAILED, detach, restore_signals, spawn_sibling};
use ringlog_sys::safe_path::SafePath;

const NAME: &CStr = c"rl-launcher";
const CHANNEL_VARIABLE: &str = "RINGLOGD_LAUNCHER";
/// The usual soft limit, above which `select` breaks.
const DESCRIPTORS: u64 = 1024;
/// What a shell exits with when it cannot run a command.
const CANNOT_RUN: i32 = 127;

pub fn run(supervisor: &Channel) -> i32 {
    if detach(NAME).is_ok() { serve(supervisor) } else { 1 }
}

/// Goes on as a launcher if one has executed this program.
pub fn run_if_launcher() -> Option<ExitCode> {
    let channel = exec::adopt(exec::take_variable(CHANNEL_VARIABLE)?.parse().ok()?).ok()?;
    // The name is only for `ps`.
    let _ = nix::sys::prctl::set_name(NAME);
    Some(ExitCode::from(serve(&channel.into()) as u8))
}

fn serve(supervisor: &Channel) -> i32 {
    // In a sibling, musl still has the thread id of the original, which `abort` would therefore kill.
    std::panic::set_hook(Box::new(|_| std::process::exit(JOB_FAILED)));
    let serve = || -> io::Result<()> {
        loop {
            let (request, descriptors) = wire::wait_for(supervisor, 3)?;
            let mut descriptors = descriptors.into_iter();
            let Some(channel) = descriptors.next().map(Channel::from) else { continue };
            // The supervisor learns of a failure, at the latest, when the channel closes.
            let _ = match request {
                ToLauncher::Copy => spawn_sibling(&[channel.as_fd()], || run(&channel)).map(drop),
                ToLauncher::Execute => descriptors.next().map_or(Ok(()), |binary| {
                    let variable = (CHANNEL_VARIABLE, supervisor.as_fd().as_raw_fd());
                    Err(exec::execute(binary, &Vec::from_iter(std::env::args_os()), variable, &[]))
                }),
                ToLauncher::Journalctl(run) => crate::journalctl::start(&run, descriptors.next(), &channel),
                ToLauncher::Launch(target) => launch(&target, descriptors.next(), &channel)
                    .or_else(|error| wire::send(&channel, &Err::<i32, Failure>(error.into()), &[])),
            };
        }
    };
    serve().is_err_and(|error| error.kind() != io::ErrorKind::UnexpectedEof).into()
}

/// A handler that gives no answers writes to `stdout`, if there is one.
fn launch(target: &ProgramTarget, stdout: Option<OwnedFd>, reply: &Channel) -> io::Result<()> {
    let ((stdin, input), (errors, stderr)) = (pipe(target)?, pipe(target)?);
    let (answers, stdout) = match target.protocol {
        HandlerProtocol::NoAck => {
            fcntl(&input, FcntlArg::F_SETPIPE_SZ(PLAIN_PIPE_BYTES as i32))?;
            (None, stdout.map_or_else(|| File::options().write(true).open("/dev/null").map(OwnedFd::from), Ok)?)
        }
        _ => pipe(target).map(|(answers, stdout)| (Some(answers), stdout))?,
    };
    let other_ends = Vec::from_iter([&input, &errors].into_iter().chain(&answers).map(AsFd::as_fd));
    other_ends.iter().try_for_each(|end| fcntl(end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop))?;
    let standard = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
    // `Command::spawn` would wait for the `exec`, which hangs on a dead mount.
    let handler = || {
        // The handler sends this itself, so that the supervisor has its pid before it can end.
        let announced = wire::send(reply, &Ok::<_, Failure>(std::process::id()), &other_ends);
        // It runs only once a reaper knows of it, so that it cannot outlive the supervisor.
        let Err(error) =
            announced.and_then(|()| wire::wait_for::<()>(reply, 0)).and_then(|_| become_handler(target, standard));
        let who = target.user.as_ref().map(|user| format!(" as {}", user.name)).unwrap_or_default();
        let _ = io::stderr().write_all(format!("cannot run {}{who}: {error}\n", target.command[0]).as_bytes());
        CANNOT_RUN
    };
    spawn_sibling(&[&standard[..], &other_ends, &[reply.as_fd()]].concat(), handler).map(drop)
}

fn pipe(target: &ProgramTarget) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    // This only lets a script open /dev/stdin or /dev/stderr by name, so it may fail.
    let _ = fchown(&reader, target.user.as_ref().map(|user| user.uid), None);
    Ok((reader.into(), writer.into()))
}

fn become_handler(target: &ProgramTarget, standard: [BorrowedFd; 3]) -> io::Result<std::convert::Infallible> {
    let [stdin, stdout, stderr] = standard;
    dup2_stderr(stderr).and_then(|()| dup2_stdin(stdin)).and_then(|()| dup2_stdout(stdout))?;
    if let Some(path) = &target.output_file {
        let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT;
        let file = SafePath::find(path, Some(0o755)).and_then(|entry| entry.open(flags, 0o600));
        let file = file.map_err(|error| io::Error::other(format!("cannot open {}: {error}", path.display())))?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        dup2_stderr(&file)?;
        if target.protocol == HandlerProtocol::NoAck {
            dup2_stdout(&file)?;
        }
    }
    // Signals are ignored until here, so one that goes to the supervisor's group never reaches a handler.
    setsid()?;
    restore_signals();
    umask(Mode::from_bits_truncate(0o022));
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, DESCRIPTORS.min(most), most)?;
    if let Some(user) = &target.user {
        become_user(user.uid, user.gid).map_err(io::Error::other)?;
    } else if geteuid().is_root() {
        // The daemon cannot change its uid. The handler at least gets none of its capabilities.
        renounce_privileges().map_err(io::Error::other)?;
    }
    let mut command = Command::new(&target.command[0]);
    match &target.environment {
        Some(environment) => _ = command.env_clear().envs(environment),
        None => leave_roots_home(&mut command),
    }
    Err(command.args(&target.command[1..]).exec())
}

/// An environment that came from root would send the handler to files that it cannot read, such as `~/.pgpass`.
fn leave_roots_home(command: &mut Command) {
    let account = |uid| User::from_uid(uid).ok().flatten();
    if account(Uid::from_raw(0)).is_some_and(|root| std::env::var_os("HOME").is_some_and(|home| home == root.dir)) {
        match account(geteuid()) {
            Some(own) => command.env("HOME", own.dir).env("USER", &own.name).env("LOGNAME", own.name),
            None => command.env_remove("HOME").env_remove("USER").env_remove("LOGNAME"),
        };
    }
}
