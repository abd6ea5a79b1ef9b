//! `top`: the pipeline, live.

mod screen;
mod senders;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ringlog_ipc::status::{DaemonState, Status};
use senders::{Sampler, Sender};

use super::client;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
const HISTORY: usize = 500;

/// All that is on the screen.
#[derive(Default)]
struct View {
    status: Status,
    earlier: Status,
    /// Between the two.
    seconds: f64,
    /// Messages received in a second, newest first.
    history: VecDeque<u64>,
    senders: Vec<(Sender, f64)>,
    sampling_error: Option<String>,
    /// The rows to skip in each table that is too long.
    scroll: usize,
}

impl View {
    /// A counter that is new, or has started again, has no rate yet.
    fn rate(&self, counter: impl Fn(&Status) -> Option<u64>) -> f64 {
        let growth = counter(&self.status).zip(counter(&self.earlier)).map(|(now, then)| now.saturating_sub(then));
        growth
            .filter(|_| self.status.started == self.earlier.started)
            .map_or(0.0, |growth| growth as f64 / self.seconds)
    }

    fn received(&self) -> f64 {
        self.status.inputs.keys().map(|name| self.rate(|status| Some(status.inputs.get(name)?.received))).sum()
    }

    fn written(&self) -> f64 {
        self.status.outputs.keys().map(|name| self.rate(|status| Some(status.outputs.get(name)?.written))).sum()
    }
}

pub fn run(run_dir: &Path, interval: Duration) -> Result<()> {
    ensure!(io::stdout().is_terminal(), "top needs a terminal; try `status` or `metrics`");
    let status = client::status(run_dir)?;
    ensure!(status.state != DaemonState::Stopped, client::NotRunning(run_dir.into()));
    let outcome = show(&mut ratatui::try_init()?, run_dir, interval, View { status, ..View::default() });
    ratatui::restore();
    outcome
}

fn show(terminal: &mut DefaultTerminal, run_dir: &Path, interval: Duration, mut view: View) -> Result<()> {
    let (mut sampler, mut measured_at) = (Sampler::default(), Instant::now());
    loop {
        if matches!(view.status.state, DaemonState::Running | DaemonState::Reloading) {
            sampler.connect(run_dir);
        }
        terminal.draw(|frame| screen::draw(frame, &view))?;
        while let Some(left) = interval.checked_sub(measured_at.elapsed()) {
            if event::poll(left.min(SAMPLE_INTERVAL))? {
                if !react(&event::read()?, &mut view) {
                    return Ok(());
                }
                terminal.draw(|frame| screen::draw(frame, &view))?;
            }
            sampler.sample();
        }
        view.seconds = std::mem::replace(&mut measured_at, Instant::now()).elapsed().as_secs_f64();
        view.earlier = std::mem::replace(&mut view.status, client::status(run_dir)?);
        (view.senders, view.sampling_error) = (sampler.take(view.seconds), sampler.error.clone());
        view.history.push_front(view.received() as u64);
        view.history.truncate(HISTORY);
        // A supervisor that does not answer can use up a whole interval.
        if measured_at.elapsed() >= interval / 2 {
            measured_at = Instant::now();
        }
    }
}

/// False to quit.
fn react(event: &Event, view: &mut View) -> bool {
    let Event::Key(key) = event else { return true };
    let status = &view.status;
    let longest =
        [status.processes.len(), status.inputs.len(), status.outputs.len(), status.queues.len(), view.senders.len()];
    match key.code {
        KeyCode::Char('q') | KeyCode::Esc => return false,
        KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
        KeyCode::Down | KeyCode::Char('j') => {
            view.scroll = (view.scroll + 1).min(longest.into_iter().max().unwrap_or(0))
        }
        KeyCode::Up | KeyCode::Char('k') => view.scroll = view.scroll.saturating_sub(1),
        KeyCode::Home => view.scroll = 0,
        _ => {}
    }
    true
}
