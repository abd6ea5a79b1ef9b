//! What a destination other than a file implements. `notify.rs` is the shortest example.
//!
//! A driver cannot open a path or resolve a name. It asks with `Link::ask`, for what its target's `Needs` lists.
//! `relay/dialer.rs` shows a look-up, and `read_secrets` in `kafka/client.rs` a secret file.

use ringlog_child::Received;
use ringlog_ipc::dead_letters::Letter;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Record;

/// How far later lines may get ahead of one that is stuck.
pub const MAX_SPAN: usize = 1 << 17;

/// Takes lines in order, and says how many of them no longer need to be kept. No method may wait for the destination.
///
/// The process calls `accept` while the driver `has_room`, then `advance` and `counts`, and sleeps on what `register`
/// names. A driver reports the faults that it knows of with `Status::set`, and must log them too, since that does not.
/// Its `Monitor` finds the rest.
pub trait Driver {
    fn properties(&self) -> Properties;

    /// Whether it wants another frame's worth of lines. The rest wait in the queue.
    fn has_room(&self) -> bool;

    /// False while further lines would only wait beside those that it has.
    fn can_use_more_lines(&self) -> bool {
        true
    }

    /// `line` has no final newline. Lines are numbered from zero.
    fn accept(&mut self, line: &[u8], record: &Record);

    /// Does all the input and output that is possible now. It is called after every frame and every sleep.
    fn advance(&mut self);

    fn counts(&self) -> Counts;

    /// Whether this line, which is not settled, is one of [`Counts::done_out_of_order`]. For a destination that can
    /// refuse lines, those are remembered across a stop or reload.
    fn is_done(&self, _line: u64) -> bool {
        false
    }

    /// The lines that the destination has refused since the last call, by number. The driver counts them as done and
    /// abandoned, and its `Monitor` keeps their records queued until they are stored as dead letters.
    fn take_refused(&mut self) -> Vec<(u64, Letter)> {
        Vec::new()
    }

    /// Frees the buffers that it is not using. No line has come or gone for a while.
    fn shrink(&mut self) {}

    /// Says what [`Driver::advance`] is waiting for.
    fn register(&mut self, poll: &mut PollSet);

    /// False once an attempt to reach the destination has failed, and until one succeeds.
    fn is_reachable(&self) -> bool;

    /// Sends no further line. Returns whether none is left half sent or unacknowledged; it is called until then.
    fn wind_down(&mut self) -> bool;

    /// A driver that has secrets reads them again at `ToChild::Reopen`. One that delays its retries ends the delay at
    /// `ToChild::Retry`. Otherwise `ringlogctl reopen` and `flush` succeed, and do nothing for it.
    fn handle(&mut self, received: &Received);
}

#[derive(Clone, Copy, Default)]
pub struct Properties {
    /// Longer lines are cut before the driver gets them.
    pub max_line_bytes: Option<usize>,
    /// The destination idles from its answer until the next line, so the process must not linger to gather lines.
    pub is_latency_bound: bool,
}

/// Since the driver was opened. A line is done once it is delivered or abandoned.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// So many lines, from the first on, are all done. Their records are released.
    pub settled: u64,
    /// The later lines that are done too.
    pub done_out_of_order: u64,
    pub abandoned: u64,
}
