//! The lines that an output makes of its records.

use ringlog_child::ChildContext;
use ringlog_ipc::{Counter, CounterKind};
use ringlog_plan::Output;
use ringlog_sys::clock;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Formatter, Record, RepeatFilter};

use crate::throttle::Throttle;

pub struct Renderer {
    pub formatter: Formatter,
    throttle: Option<Box<Throttle>>,
    repeats: Option<Box<Repeats>>,
}

/// One line will stand for all the repeats that are held back. It counts for the first, and the rest count as written.
struct Repeats {
    filter: RepeatFilter,
    in_hand: Counter,
    written: Counter,
}

impl Renderer {
    pub fn new(output: &Output, child: &ChildContext) -> Self {
        let repeats = |window| {
            let [in_hand, written] =
                [CounterKind::InHand, CounterKind::Written].map(|kind| child.link.page.counter(kind, &output.name));
            Box::new(Repeats { filter: RepeatFilter::new(window), in_hand, written })
        };
        let throttle = output.throttle.map(Throttle::new).map(Box::new);
        Renderer { formatter: output.formatter(&child.zone), throttle, repeats: output.compress_repeats.map(repeats) }
    }

    /// To be asked once for each record. The caller counts one that is throttled, and renders any other.
    #[inline(always)]
    pub fn throttles(&mut self, record: &Record) -> bool {
        self.throttle.as_mut().is_some_and(|throttle| !throttle.admits(record.envelope().received))
    }

    /// Calls `write` for each line that is due.
    #[inline(always)]
    pub fn render(&mut self, record: &Record, mut write: impl FnMut(&Record, &mut Formatter)) {
        match &mut self.repeats {
            None => write(record, &mut self.formatter),
            Some(repeats) => repeats.offer(record, &mut |record| write(record, &mut self.formatter)),
        }
    }

    /// Calls `write` for a count of repeats that is due, or for any count if this is the end.
    pub fn flush_repeats(&mut self, at_end: bool, mut write: impl FnMut(&Record, &mut Formatter)) {
        if let Some(Repeats { filter, in_hand, .. }) = self.repeats.as_deref_mut() {
            filter.flush_due(if at_end { i64::MAX } else { clock::now() }, |record| {
                in_hand.subtract(1);
                write(record, &mut self.formatter)
            });
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        if let Some(deadline) = self.repeats.as_ref().and_then(|repeats| repeats.filter.deadline()) {
            poll.at_most(std::time::Duration::from_micros(deadline.saturating_sub(clock::now()).max(0) as u64));
        }
    }
}

impl Repeats {
    fn offer(&mut self, record: &Record, write: &mut dyn FnMut(&Record)) {
        let was_holding = self.filter.deadline().is_some();
        match (self.filter.offer(record, write), was_holding) {
            (true, true) => self.in_hand.subtract(1),
            (false, true) => self.written.add(1),
            (false, false) => self.in_hand.add(1),
            (true, false) => {}
        }
    }
}
