//! The loop for the kernel log.
//!
//! Reading `/dev/kmsg` takes nothing from it, so each process starts at the oldest record and skips those before
//! the bookmark's cursor. A record's position is its number, so after a SIGKILL each queue skips what it has.

mod line;
mod log;

use std::fs::File;
use std::io::Seek;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::{Log, Now, Pause};
use nix::time::{ClockId, clock_gettime};
use ringlog_child::{ChildContext, Received};
use ringlog_ipc::tail::{Fault, TailRequest};
use ringlog_ipc::{Descriptor, Drain, Request, ToChild};
use ringlog_plan::Source;
use ringlog_queue::{Position, SourceId};
use ringlog_sys::clock::{self, Backoff};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Envelope;

use super::downstream::Downstream;
use super::input::InputState;
use super::read_loop::{ReadLoop, read_the_rest};
use super::tail::bookmark::{Bookmark, Words};

/// Its one slot holds the boot, the cursor, and the wall time of the boot.
const FORMAT: [u8; 8] = *b"RLKMSG01";
/// Without a boot id, two boots are the same if they began within this many microseconds.
const SAME_BOOT: u64 = 5_000_000;
/// How often a source that has an end, and so cannot be waited for, is tried again.
const RETRY: Duration = Duration::from_millis(250);

struct KernelLoop(Vec<KernelInput>);

struct KernelInput {
    input: Rc<InputState>,
    device: File,
    log: Log,
    pause: Pause,
    bookmark: Bookmark,
    boot: u64,
    warnings: Backoff,
    /// It is the pipe from `klogctl`, or a FIFO.
    is_pipe: bool,
}

pub fn start(child: &mut ChildContext, inputs: &[Rc<InputState>], out: &mut Downstream) -> Result<Box<dyn ReadLoop>> {
    let inputs = inputs.iter().map(|input| KernelInput::new(child, input.clone()));
    let mut this = KernelLoop(inputs.collect::<Result<_>>()?);
    // What comes once the daemon is ready is not part of the backlog.
    this.read(out)?;
    Ok(Box::new(this))
}

impl KernelInput {
    fn new(child: &mut ChildContext, input: Rc<InputState>) -> Result<Self> {
        let name = &input.plan.name;
        let (bookmark, slots) = Bookmark::load(&input, FORMAT, |slots| matches!(slots, [Some(_), ..]));
        let stored = slots.first().copied().flatten();
        let boot_id = child.link.call::<String>(Request::Tail(TailRequest::BootId { input: name.clone() }));
        // Without one, boots are told apart by the clock.
        let boot_id = boot_id.ok().map(|(id, _)| id).filter(|id| !id.is_empty());
        let boot = match (&boot_id, stored) {
            (Some(id), _) => crc32fast::hash(id.as_bytes()).into(),
            (None, Some([boot, _, began, ..])) if began.abs_diff(boot_time()) < SAME_BOOT => boot,
            (None, _) => ringlog_sys::process::random()?,
        };
        let cursor = match stored {
            Some([earlier, next, ..]) if earlier == boot => Some(next),
            // Each boot numbers its records from zero, so those that it has overwritten already are counted.
            Some(_) if boot_id.is_some() => Some(0),
            _ => None,
        };
        let mut device = File::from(child.take(Descriptor::Source(name.clone()))?);
        let is_pipe = device.rewind().is_err();
        let mut log = Log::new(cursor, child.assignment.max_message_size);
        log.style.is_imklogs = input.plan.parse.header_by_position;
        log.style.keeps_uptime = matches!(&input.plan.source, Source::Kernel(kernel) if kernel.keep_uptime);
        let warnings = Backoff::new(Duration::from_secs(5), Duration::from_secs(600));
        Ok(KernelInput { input, device, log, pause: Pause::Busy, bookmark, boot, warnings, is_pipe })
    }

    fn read(&mut self, out: &mut Downstream) -> Result<usize> {
        let (input, cursor, mut messages) = (&self.input.plan.name, self.log.cursor, 0);
        let source = SourceId(self.boot ^ u64::from(crc32fast::hash(input.as_bytes())) << 32);
        // Called after each read, even while a long backlog is being skipped.
        let clock = || {
            self.input.link.beat();
            Now { wall: clock::now(), uptime: micros(ClockId::CLOCK_MONOTONIC) }
        };
        let paused = self.log.read(&self.device, clock, |record| {
            let envelope = Envelope { input, received: record.time, ..Envelope::default() };
            out.set_source(record.sequence.map(|_| source));
            out.begin_run(&envelope);
            out.push(&envelope, record.message, Position(record.sequence.unwrap_or(0)));
            messages += 1;
        });
        out.flush();
        let missed = std::mem::take(&mut self.log.missed);
        self.input.count(messages + missed, missed);
        if let Some(next) = self.log.cursor.filter(|_| self.log.cursor != cursor) {
            let mut words = Words::default();
            words[..3].copy_from_slice(&[self.boot, next, boot_time()]);
            self.bookmark.store(0, &words);
        }
        if missed > 0 && self.warnings.is_over() {
            self.warnings.fail();
            tracing::warn!(
                "input {input}: the kernel overwrote {missed} records before they were read; raise log_buf_len"
            );
        }
        let fault = match &paused {
            Err(error) => Some(format!("cannot read the kernel log: {error}")),
            Ok(Pause::End) if self.is_pipe => Some("the process that calls klogctl has ended".to_owned()),
            Ok(_) => None,
        };
        if let (true, Some(fault)) = (self.input.set_fault(Fault::Reading, fault.as_deref()), fault) {
            tracing::error!("input {input}: {fault}");
        }
        self.pause = paused.unwrap_or(Pause::End);
        Ok(messages as usize)
    }
}

impl ReadLoop for KernelLoop {
    fn read(&mut self, out: &mut Downstream) -> Result<usize> {
        self.0.iter_mut().map(|input| input.read(out)).sum()
    }

    fn register(&mut self, poll: &mut PollSet) {
        for input in &self.0 {
            match input.pause {
                Pause::Empty => _ = poll.readable(&input.device),
                Pause::Busy => poll.until(Instant::now()),
                Pause::End => poll.at_most(RETRY),
            }
        }
    }

    fn handle(&mut self, received: &Received) {
        if matches!(received.order, ToChild::CheckBookmarks | ToChild::Reopen) {
            self.0.iter_mut().for_each(|input| input.bookmark.check());
        }
    }

    fn finish(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        read_the_rest(drain, || self.read(out).map(|_| self.0.iter().any(|input| input.pause == Pause::Busy)))?;
        self.0.iter_mut().for_each(|input| input.bookmark.check());
        Ok(())
    }
}

fn micros(clock: ClockId) -> i64 {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_micros() as i64)
}

fn boot_time() -> u64 {
    (clock::now() - micros(ClockId::CLOCK_BOOTTIME)) as u64
}
