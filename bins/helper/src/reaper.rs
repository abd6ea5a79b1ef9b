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
use ringlog_ipc::handlers::{LEFT_OUT, SAYS};
use ringlog_ipc::helper::{FromReaper, ToReaper};
use ringlog_ipc::wire;
use ringlog_plan::Account;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::{PollSet, wait_writable};
use ringlog_sys::privilege::{become_user, renounce_privileges};
use ringlog_sys::rate_limit::LogRateLimit;
use ringlog_syslog::{Framer, Framing};

const TERM_GRACE: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
const PIPE_BYTES: usize = 64 << 10;
/// For each output. A line that was already logged in the period is only counted.
const MAX_LINES: usize = 100;
const PERIOD: Duration = Duration::from_secs(30);
const MAX_LINE_BYTES: usize = 1000;

struct Handler {
    output: String,
    close_timeout: Duration,
    /// None after its end.
    stderr: Option<File>,
    framer: Framer,
    last_line: Option<String>,
}

struct StderrLog<'a> {
    supervisor: &'a Channel,
    /// By output.
    limits: HashMap<String, LogRateLimit>,
}

pub fn run(supervisor: &Channel, user: &Option<Account>) -> i32 {
    let confine = || -> anyhow::Result<()> {
        ringlog_sys::process::detach(c"rl-reaper")?;
        user.iter().try_for_each(|user| become_user(user.uid, user.gid))?;
        Ok(renounce_privileges()?)
    };
    if confine().is_err() {
        return 1;
    }
    let mut handlers = HashMap::new();
    if serve(&mut StderrLog { supervisor, limits: HashMap::new() }, &mut handlers).is_err() {
        end(handlers);
    }
    0
}

/// An error means that the supervisor has gone.
fn serve(log: &mut StderrLog, handlers: &mut HashMap<i32, Handler>) -> io::Result<()> {
    loop {
        let mut poll = PollSet::default();
        poll.readable(log.supervisor);
        handlers.values().flat_map(|handler| &handler.stderr).for_each(|stderr| _ = poll.readable(stderr));
        log.limits.keys().take(1).for_each(|_| poll.at_most(Duration::from_secs(1)));
        poll.wait()?;
        log.sum_up(false);
        handlers.values_mut().for_each(|handler| handler.read(false, log));
        while let Some((message, mut descriptors)) = wire::receive(log.supervisor, 1)? {
            match message {
                ToReaper::Started { pid, output, close_timeout } => {
                    let (stderr, framer) =
                        (descriptors.pop().map(File::from), Framer::new(Framing::Lines, MAX_LINE_BYTES));
                    handlers.insert(pid, Handler { output, close_timeout, stderr, framer, last_line: None });
                }
                ToReaper::Ended { pid, how, is_failure } => {
                    let Some(mut handler) = handlers.remove(&pid) else { continue };
                    handler.read(true, log);
                    if is_failure {
                        log.add(&handler.output, &how);
                    }
                    log.send(&FromReaper::Ended { pid, last_line: handler.last_line });
                }
                ToReaper::Log { output, text } => log.add(&output, &text),
                ToReaper::Finish => {
                    log.sum_up(true);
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
    fn read(&mut self, is_last: bool, log: &mut StderrLog) {
        let mut add = |line: &[u8], _| {
            if !line.trim_ascii().is_empty() {
                let line = self.last_line.insert(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
                log.add(&self.output, &format!("{SAYS} {line}"));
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

impl StderrLog<'_> {
    fn add(&mut self, output: &str, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_LINE_BYTES)];
        let limit = self.limits.entry(output.to_owned()).or_insert_with(|| LogRateLimit::new(MAX_LINES, PERIOD));
        if limit.allows(Some(text)) {
            self.send(&FromReaper::Log { output: output.to_owned(), text: format!("a handler {text}") });
        }
    }

    /// Sums up the periods that are over, or all of them.
    fn sum_up(&mut self, all: bool) {
        let over = Vec::from_iter(self.limits.extract_if(|_, limit| all || limit.is_over()));
        for (output, limit) in over.into_iter().filter(|(_, limit)| limit.left_out > 0) {
            let text = format!("{LEFT_OUT} {} repeated or excess reports of handlers", limit.left_out);
            self.send(&FromReaper::Log { output, text });
        }
    }

    /// Any other error means that the supervisor has gone, which the next read shows.
    fn send(&self, message: &FromReaper) {
        while wire::send(self.supervisor, message, &[]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            let _ = wait_writable(self.supervisor, Duration::from_secs(1));
        }
    }
}
