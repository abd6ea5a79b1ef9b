//! Gives turns to a process's outputs other than files. There may be dozens, so each sleeps on its own, and one that
//! has nothing to do costs the others no system call and holds no buffers.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_child::{ChildContext, InQueues, Link, Received};
use ringlog_ipc::{Content, Drain, ToChild};
use ringlog_plan::Output;
use ringlog_sys::poll::PollSet;

use crate::forwarder::Forwarder;

/// An output sleeps as soon as a turn gives it nothing, but where handlers wait for lines only after this long.
const SLEEP_AFTER: Duration = Duration::from_millis(10);
/// How often a busy process looks for sleepers that have work.
const CHECK_INTERVAL: Duration = Duration::from_millis(1);
const SHRINK_AFTER: Duration = Duration::from_secs(1);

pub struct Forwarders {
    link: Rc<Link>,
    members: Vec<Member>,
    poll: PollSet,
    /// None when the process has slept since the last look.
    checked_at: Option<Instant>,
    /// An answer may be for any of them.
    answers_seen: u64,
    is_draining: bool,
    pub is_latency_bound: bool,
}

struct Member {
    queues: InQueues,
    forwarder: Forwarder,
    is_asleep: bool,
    /// What ends its sleep.
    awaited: PollSet,
    /// When it last took or settled a record. None once it has freed its buffers.
    active_at: Option<Instant>,
}

impl Forwarders {
    pub fn new(child: &mut ChildContext, outputs: &[&Output]) -> Result<Self> {
        let member = |output: &&Output| {
            let queues = InQueues::new(child, &Content::Records(output.name.clone()))?;
            let (is_asleep, awaited, active_at) = Default::default();
            Ok(Member { queues, forwarder: Forwarder::new(child, output)?, is_asleep, awaited, active_at })
        };
        let members: Vec<Member> = outputs.iter().map(member).collect::<Result<_>>()?;
        let is_latency_bound = members.iter().any(|it| it.forwarder.monitor.driver.properties().is_latency_bound);
        let (link, (poll, checked_at, answers_seen, is_draining)) = (child.link.clone(), Default::default());
        Ok(Forwarders { link, members, poll, checked_at, answers_seen, is_draining, is_latency_bound })
    }

    pub fn step(&mut self) -> usize {
        if self.members.is_empty() {
            return 0;
        }
        let (now, answers, is_alone) = (Instant::now(), self.link.answers_received(), self.members.len() == 1);
        if std::mem::replace(&mut self.answers_seen, answers) != answers || self.is_draining || is_alone {
            self.wake_all();
        } else if self.checked_at.is_none_or(|at| at + CHECK_INTERVAL <= now) {
            self.wake_those_with_work(now);
        }
        let (mut records, mut has_shrunk) = (0, false);
        for member in self.members.iter_mut().filter(|member| !member.is_asleep) {
            let count = member.forwarder.step(&mut member.queues);
            records += count;
            if count > 0 {
                member.active_at = Some(now);
                continue;
            }
            if member.active_at.take_if(|at| *at + SHRINK_AFTER <= now).is_some() {
                member.queues.shrink();
                member.forwarder.shrink();
                has_shrunk = true;
            }
            let stays_awake = self.is_latency_bound && member.active_at.is_some_and(|at| now < at + SLEEP_AFTER);
            if !(is_alone || self.is_draining || stays_awake) {
                member.fall_asleep();
            }
        }
        if has_shrunk {
            ringlog_sys::heap::trim();
        }
        records
    }

    pub fn register(&mut self, poll: &mut PollSet) {
        self.checked_at = None;
        for member in &mut self.members {
            if !member.is_asleep {
                member.fall_asleep();
            }
            poll.include(&member.awaited);
        }
    }

    pub fn handle(&mut self, received: &Received) {
        if !matches!(received.order, ToChild::Wake) {
            self.wake_all();
            self.members.iter_mut().for_each(|member| member.forwarder.handle(received));
        }
    }

    pub fn begin_drain(&mut self, drain: &Drain) {
        self.is_draining = true;
        for Member { queues, forwarder, .. } in &mut self.members {
            forwarder.begin_drain(drain, queues.begin_drain(drain));
        }
    }

    pub fn is_drained(&mut self) -> bool {
        // Every driver must get to wind down, so none is skipped.
        self.members.iter_mut().fold(true, |all, it| it.forwarder.is_drained(it.queues.is_drained()) & all)
    }

    fn wake_all(&mut self) {
        self.members.iter_mut().for_each(|member| member.is_asleep = false);
    }

    fn wake_those_with_work(&mut self, now: Instant) {
        self.checked_at = Some(now);
        self.poll.clear();
        let sleepers = self.members.iter_mut().filter(|member| member.is_asleep);
        let sleepers = Vec::from_iter(sleepers.map(|member| (self.poll.include(&member.awaited), member)));
        self.poll.until(now);
        let has_failed = !sleepers.is_empty() && self.poll.wait().is_err();
        for (included, member) in sleepers {
            member.is_asleep = !(has_failed || self.poll.has_ended(&included, now));
        }
    }
}

impl Member {
    fn fall_asleep(&mut self) {
        self.is_asleep = true;
        self.awaited.clear();
        if self.forwarder.takes_from_queues() {
            self.queues.register(&mut self.awaited);
        }
        self.forwarder.register(&mut self.awaited);
        self.active_at.into_iter().for_each(|at| self.awaited.until(at + SHRINK_AFTER));
    }
}
