//! The books: counters that outlive children, the announcing of losses, and the board that shows them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ringlog_sys::snapshot::StatusSnapshot;

use ringlog_ipc::instance::Instance;
use ringlog_ipc::status::Status;
use ringlog_ipc::{CounterKind, OutputState, Page};
use ringlog_sys::clock::Backoff;

/// After this long without a loss, the next one is announced at once.
const QUIET: Duration = Duration::from_secs(60);

pub struct Ledger {
    /// What children that are gone had counted.
    totals: HashMap<(CounterKind, String), u64>,
    /// An output keeps its last error once it is well again.
    pub last_errors: HashMap<String, String>,
    losses: HashMap<(Loss, String), Announcements>,
    board: Option<StatusSnapshot>,
    board_capacity: usize,
    pub started: i64,
    pub reloads: u64,
    /// Why the latest reload was refused.
    pub refusal: Option<String>,
    /// For each output whose records wait: how many it had written when that last changed, and when that was.
    pub waiting_since: HashMap<String, (u64, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Loss {
    Kernel,
    Input,
    Output,
}

struct Announcements {
    announced: u64,
    seen: u64,
    grew_at: Instant,
    backoff: Backoff,
}

impl Default for Ledger {
    fn default() -> Self {
        let (totals, last_errors, losses) = Default::default();
        let started = ringlog_sys::clock::now() / 1_000_000;
        Ledger {
            totals,
            last_errors,
            losses,
            board: None,
            board_capacity: 0,
            started,
            reloads: 0,
            refusal: None,
            waiting_since: HashMap::new(),
        }
    }
}

pub fn open_connections(page: &Page) -> u64 {
    page.counts()
        .filter(|((kind, _), _)| *kind == CounterKind::Connections)
        .fold(0, |sum, (_, count)| sum.saturating_add(count))
}

impl Ledger {
    /// Takes over the counters of a page that is no longer in use. `handed_over` says that its process ended in order.
    pub fn absorb(&mut self, page: &Page, handed_over: bool) {
        for (key, _) in page.counts().filter(|((kind, _), _)| *kind == CounterKind::Unreleased) {
            self.totals.remove(key);
        }
        for ((kind, name), count) in page.counts().filter(|(_, count)| *count > 0) {
            let kind = match kind {
                CounterKind::Connections => continue,
                CounterKind::InHand => CounterKind::OutputDropped,
                // They will be delivered again.
                CounterKind::Early if !handed_over => CounterKind::Routed,
                other => *other,
            };
            self.add(kind, name.clone(), count);
        }
    }

    /// Fills in what a new page takes over from its predecessor.
    pub fn prepare(&self, page: &Page) {
        for (key, _) in page.counts().filter(|((kind, _), _)| *kind == CounterKind::Unreleased) {
            page.counter(key.0, &key.1).set(self.totals.get(key).copied().unwrap_or(0));
        }
    }

    pub fn totals(&self) -> impl Iterator<Item = (&(CounterKind, String), u64)> {
        self.totals.iter().map(|(key, count)| (key, *count))
    }

    pub fn add(&mut self, kind: CounterKind, name: String, count: u64) {
        let total = self.totals.entry((kind, name)).or_default();
        *total = total.saturating_add(count);
    }

    /// Announces new losses: the first at once, and then ever more rarely while they go on.
    pub fn announce_losses(&mut self, status: &Status) {
        self.announce(status, false);
    }

    pub fn announce_all_losses(&mut self, status: &Status) {
        self.announce(status, true);
    }

    fn announce(&mut self, status: &Status, at_end: bool) {
        let inputs = status
            .inputs
            .iter()
            .flat_map(|(name, i)| [(Loss::Kernel, name, i.kernel_dropped), (Loss::Input, name, i.dropped)]);
        let outputs = status.outputs.iter().map(|(name, output)| (Loss::Output, name, output.dropped));
        for (loss, name, total) in inputs.chain(outputs).filter(|(_, _, total)| *total > 0) {
            let book = self.losses.entry((loss, name.clone())).or_insert_with(|| {
                let backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(3600));
                Announcements { announced: 0, seen: 0, grew_at: Instant::now(), backoff }
            });
            if std::mem::replace(&mut book.seen, total) != total {
                book.grew_at = Instant::now();
            } else if book.grew_at.elapsed() >= QUIET {
                book.backoff.reset();
            }
            if total == book.announced || !(at_end || book.backoff.is_over()) {
                continue;
            }
            let has_said_so = loss == Loss::Output
                && book.backoff.until().is_none()
                && status.outputs[name].state == OutputState::Failing;
            book.backoff.fail();
            if has_said_so && !at_end {
                continue;
            }
            let count = total.saturating_sub(std::mem::replace(&mut book.announced, total));
            let s = if count == 1 { "" } else { "s" };
            match loss {
                Loss::Kernel => tracing::warn!(
                    "input {name}: the kernel dropped {count} datagram{s}; raise `receive_buffer` or `readers`"
                ),
                Loss::Input => tracing::warn!("input {name}: dropped {count} message{s}"),
                Loss::Output => tracing::warn!("output {name}: dropped {count} record{s}"),
            }
        }
    }

    /// Has the next posting make a board, and note it in `run_dir`.
    pub fn renew_board(&mut self) {
        self.board_capacity = 0;
    }

    /// Puts the status where `ringlogctl` finds it even if the supervisor is stuck or dead.
    pub fn post(&mut self, status: Status, instance: &Instance) {
        let text = serde_json::to_vec(&status).unwrap_or_default();
        if text.len() > self.board_capacity {
            self.board_capacity = 2 * text.len() + 4096;
            let board = StatusSnapshot::create(self.board_capacity);
            self.board = board
                .inspect_err(|error| tracing::warn!("no status will be shown after a crash: {error} in /dev/shm"))
                .ok();
            self.board.iter_mut().for_each(|board| _ = board.publish(&text));
            if let Err(error) = instance.note_board(self.board.as_ref().map_or("", StatusSnapshot::name)) {
                tracing::warn!("cannot note the status board in run_dir: {error}");
            }
        } else if let Some(board) = &mut self.board {
            board.publish(&text);
        }
    }
}
