//! When an instance stops, and what it does for other instances until then.

use std::fs::File;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Setting;
use super::adoption::Adoption;
use super::directory::Berth;
use super::input::Turn;
use ringlog_supervisor::{Decision, Snapshot, StopPolicy};

const ROUNDS: Duration = Duration::from_millis(250);
/// Between adoptions, since one that has failed would fail again.
const ADOPTION_PAUSE: Duration = Duration::from_secs(2);
/// How often it looks while it waits to stop.
const LOOK: Duration = Duration::from_millis(10);

pub struct Course<'a> {
    setting: &'a Setting,
    berth: &'a Berth,
    /// None for an instance that only drains another's berth.
    pub own: Option<Own>,
    pub deadline: Option<Instant>,
    interrupted: bool,
    delivered: u64,
    /// Since when the input has ended, and handlers have only failed.
    failing_since: Option<Instant>,
}

/// What an instance with an input of its own holds.
pub struct Own {
    turn: Option<Turn>,
    fifo_writer: Option<File>,
    pub adoption: Option<Adoption>,
    round_at: Instant,
    /// A berth was adopted at the end of the input, and is to get no second try if that fails.
    last_adopted: Vec<std::path::PathBuf>,
}

impl Own {
    pub fn new(turn: Option<Turn>, fifo_writer: Option<File>) -> Self {
        Own { turn, fifo_writer, adoption: None, round_at: Instant::now(), last_adopted: Vec::new() }
    }

    /// Looks for lines that others have left behind.
    fn make_round(&mut self, setting: &Setting, berth: &Berth, input_ended: bool) {
        if self.adoption.take_if(|adoption| adoption.is_over(Duration::ZERO)).is_some() {
            self.round_at = Instant::now() + ADOPTION_PAUSE;
        }
        if self.adoption.is_some() || (self.round_at > Instant::now() && !input_ended) {
            return;
        }
        self.round_at = Instant::now() + ROUNDS;
        if !input_ended {
            let _ = setting.dir.point_at(berth, false);
        }
        let abandoned = setting.dir.take_abandoned_berth(Some(berth));
        let Some(abandoned) = abandoned.filter(|other| !self.last_adopted.contains(&other.run_dir)) else { return };
        self.last_adopted.extend(input_ended.then(|| abandoned.run_dir.clone()));
        match Adoption::start(setting, abandoned) {
            Ok(adoption) => self.adoption = Some(adoption),
            Err(error) => tracing::warn!("cannot adopt the lines that an earlier instance left: {error}"),
        }
    }
}

impl<'a> Course<'a> {
    pub fn new(setting: &'a Setting, berth: &'a Berth, own: Option<Own>) -> Self {
        Course { setting, berth, own, deadline: None, interrupted: false, delivered: 0, failing_since: None }
    }

    fn has_given_up(&mut self, snapshot: &Snapshot) -> bool {
        let progressed = std::mem::replace(&mut self.delivered, snapshot.settled) != snapshot.settled;
        let failing = snapshot.input_ended && snapshot.failing && !progressed;
        self.failing_since = failing.then(|| self.failing_since.unwrap_or_else(Instant::now));
        self.failing_since.is_some_and(|since| since.elapsed() >= self.setting.options.linger.0)
    }
}

impl StopPolicy for Course<'_> {
    fn program(&self) -> &'static str {
        "ringlog-pipe"
    }

    /// Servers send HUP and USR1 to their whole process group, so those mean nothing.
    fn signal(&mut self, signal: Signal) {
        if matches!(signal, Signal::SIGTERM | Signal::SIGINT) {
            let at_once = self.own.is_none() || (signal == Signal::SIGINT && self.interrupted);
            let deadline = Instant::now() + if at_once { Duration::ZERO } else { self.setting.options.deadline.0 };
            self.deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
            self.interrupted |= signal == Signal::SIGINT;
            self.own.iter_mut().for_each(|own| own.fifo_writer = None);
        }
    }

    fn decide(&mut self, snapshot: &Snapshot) -> Decision {
        let mut must_stop = self.has_given_up(snapshot) || self.deadline.is_some_and(|at| at <= Instant::now());
        let mut is_done = snapshot.input_ended && !snapshot.queued;
        if let Some(own) = &mut self.own {
            own.turn.take_if(|_| snapshot.input_ended || !snapshot.reading);
            // A successor is there to read the same pipe.
            must_stop |= self.deadline.is_some() && own.turn.as_ref().is_some_and(Turn::is_awaited);
            if self.deadline.is_none() && !must_stop && snapshot.reading {
                own.make_round(self.setting, self.berth, snapshot.input_ended);
            }
            own.adoption.iter().filter(|_| must_stop).for_each(Adoption::stop);
            is_done &= own.adoption.as_ref().is_none_or(|adoption| adoption.is_over(Duration::ZERO));
        }
        match (must_stop, is_done) {
            (false, false) if snapshot.input_ended || self.deadline.is_some() => Decision::LookAgainIn(LOOK),
            (false, false) => Decision::LookAgainIn(ROUNDS),
            _ => Decision::Stop { unhurried: is_done && self.deadline.is_none() },
        }
    }
}
