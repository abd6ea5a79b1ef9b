//! The reaper: logs what one user's handlers write to standard error, and ends them if the supervisor is killed.
//!
//! A parent-death signal would miss a handler's own children, and would leave it no time to flush at the end of its
//! input. The reaper runs as the handlers' user. After its SIGKILL, the supervisor tells a new one everything again.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use ringlog_ipc::handlers::{HandlerLog, MAX_REPORT_BYTES, SAYS};
use ringlog_ipc::helper::{FromReaper, ToReaper};
use ringlog_ipc::wire;
use ringlog_plan::Account;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::{PollSet, wait_writable};
use ringlog_syslog::{Framer, Framing};

use crate::unprivileged::give_up_root;

const TERM_GRACE: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
const SUM_UP_INTERVAL: Duration = Duration::from_secs(1);
const PIPE_BYTES: usize = 64 << 10;

struct Handler {
    output: String,
    close_timeout: Duration,
    /// None after its end.
    stderr: Option<File>,
    framer: Framer,
    last_line: Option<String>,
}

pub fn run(supervisor: &Channel, user: &Option<Account>) -> i32 {
    if ringlog_sys::process::detach(c"rl-reaper").is_err() || give_up_root(user.as_ref()).is_err() {
        return 1;
    }
    let mut handlers = HashMap::new();
    loop {
        match serve(supervisor, &mut handlers) {
            Ok(()) => return 0,
            // A supervisor that died with messages unread shows as a reset, ahead of its last words.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
            Err(_) => break,
        }
    }
    end(handlers);
    0
}

/// An error means that the supervisor has gone.
fn serve(supervisor: &Channel, handlers: &mut HashMap<i32, Handler>) -> io::Result<()> {
    let send = |message| {
        while wire::send(supervisor, &message, &[]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            let _ = wait_writable(supervisor, Duration::from_secs(1));
        }
    };
    let emit = |output: &str, text| send(FromReaper::Log { output: output.to_owned(), text });
    let mut log = HandlerLog::default();
    loop {
        let mut poll = PollSet::default();
        poll.readable(supervisor);
        handlers.values().flat_map(|handler| &handler.stderr).for_each(|stderr| _ = poll.readable(stderr));
        poll.at_most(SUM_UP_INTERVAL);
        poll.wait()?;
        log.sum_up(false, emit);
        handlers.values_mut().for_each(|handler| handler.read(false, |output, text| log.add(output, text, emit)));
        while let Some((message, mut descriptors)) = wire::receive(supervisor, 1)? {
            match message {
                ToReaper::Started { pid, output, close_timeout } => {
                    let (stderr, framer) =
                        (descriptors.pop().map(File::from), Framer::new(Framing::Lines, MAX_REPORT_BYTES));
                    handlers.insert(pid, Handler { output, close_timeout, stderr, framer, last_line: None });
                }
                ToReaper::Ended { pid } => {
                    let mut handler = handlers.remove(&pid);
                    handler
                        .iter_mut()
                        .for_each(|handler| handler.read(true, |output, text| log.add(output, text, emit)));
                    send(FromReaper::Ended { pid, last_line: handler.and_then(|handler| handler.last_line) });
                }
                ToReaper::Finish => {
                    log.sum_up(true, emit);
                    return Ok(());
                }
            }
        }
    }
}

/// Each process group gets TERM once its time is up, and then KILL.
fn end(handlers: HashMap<i32, Handler>) {
    let mut groups =
        Vec::from_iter(handlers.iter().map(|(&pid, handler)| (pid, Signal::SIGTERM, handler.close_timeout)));
    drop(handlers);
    let start = Instant::now();
    while !groups.is_empty() {
        std::thread::sleep(CHECK_INTERVAL);
        groups.retain_mut(|(group, next, due)| {
            let signal = (*due <= start.elapsed()).then_some(*next);
            if signal.is_some() {
                (*next, *due) = (Signal::SIGKILL, *due + TERM_GRACE);
            }
            killpg(Pid::from_raw(*group), signal).is_ok() && signal != Some(Signal::SIGKILL)
        });
    }
}

impl Handler {
    /// Reads one pipeful at most. `is_last` takes an unfinished line too.
    fn read(&mut self, is_last: bool, mut log: impl FnMut(&str, &str)) {
        let mut add = |line: &[u8], _| {
            if !line.trim_ascii().is_empty() {
                let line = self.last_line.insert(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
                log(&self.output, &format!("{SAYS} {line}"));
            }
        };
        let mut buffer = [0; PIPE_BYTES];
        match self.stderr.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(length @ 1..)) => self.framer.feed(&buffer[..length], &mut add),
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.stderr = None,
        }
        if is_last {
            self.framer.finish(add);
        }
    }
}
