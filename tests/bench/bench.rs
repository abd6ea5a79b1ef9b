//! The command line, and what it means to a scenario: how much work, how many runs, against whom.

use std::path::PathBuf;

use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::contender::Contender;
use crate::harness::{Peer, workspace_root};
use crate::scenarios;
use crate::table::{Outcome, Table};

/// Measures ringlogd beside rsyslog and syslog-ng. Exits 1 if ringlogd mishandled a line.
#[derive(Parser)]
#[command(name = "compare")]
pub struct Bench {
    /// All of them, by default
    #[arg(value_parser = scenario_names())]
    scenarios: Vec<String>,
    /// Multiply the number of messages by this
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Report the median of this many runs
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Measure ringlogd without its peers
    #[arg(long)]
    alone: bool,
    /// Write SVG charts to this directory, relative to the repository
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
    /// `cargo bench` adds this.
    #[arg(long = "bench", hide = true)]
    _from_cargo: bool,
}

fn scenario_names() -> PossibleValuesParser {
    PossibleValuesParser::new(scenarios::ALL.iter().map(|each| PossibleValue::new(each.name).help(each.about)))
}

impl Bench {
    pub fn wants(&self, scenario: &str) -> bool {
        self.scenarios.is_empty() || self.scenarios.iter().any(|name| name == scenario)
    }

    pub fn describe_setting(&self) {
        let cores = std::thread::available_parallelism().unwrap();
        let build = if cfg!(debug_assertions) { "DEBUG build" } else { "release build" };
        println!(
            "{cores} cores, {build}, scale {}, median of {}; a ratio above 1 favours ringlogd",
            self.scale, self.runs
        );
        for peer in [Peer::Rsyslog, Peer::SyslogNg].into_iter().filter(|peer| !peer.is_found()) {
            println!("{} was not found, and is left out; tests/fetch-peers gets it", peer.name());
        }
    }

    pub fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale).ceil().max(1.0) as u64
    }

    pub fn includes(&self, peer: Peer) -> bool {
        !self.alone && peer.is_found()
    }

    /// Measures ringlogd and each peer that was found.
    pub fn compare(&self, measure: impl FnMut(Contender) -> Outcome) -> Table {
        self.compare_among(Contender::ALL.into_iter(), measure)
    }

    pub fn compare_among(
        &self,
        candidates: impl Iterator<Item = Contender>,
        mut measure: impl FnMut(Contender) -> Outcome,
    ) -> Table {
        let takes_part = |contender: &Contender| contender.peer().is_none_or(|peer| self.includes(peer));
        let contenders: Vec<Contender> = candidates.filter(takes_part).collect();
        let mut table = self.vary(&contenders, |&contender| measure(contender));
        for (row, contender) in table.rows.iter_mut().zip(contenders) {
            row.is_peer = contender.peer().is_some();
        }
        table
    }

    /// Measures each variant, taking turns so that a change in the machine's load falls on all alike.
    pub fn vary<V: ToString>(&self, variants: &[V], mut measure: impl FnMut(&V) -> Outcome) -> Table {
        let mut outcomes: Vec<Vec<Outcome>> = variants.iter().map(|_| Vec::new()).collect();
        for _ in 0..self.runs {
            for (variant, runs) in variants.iter().zip(&mut outcomes) {
                runs.push(measure(variant));
            }
        }
        Table::of_medians(variants.iter().map(V::to_string).zip(outcomes))
    }

    pub fn save_chart(&self, name: &str, svg: &str) {
        let Some(dir) = &self.charts else { return };
        // Cargo runs a benchmark in its package's directory.
        let dir = workspace_root().join(dir);
        std::fs::create_dir_all(&dir).unwrap();
        std::fs::write(dir.join(format!("{name}.svg")), svg).unwrap();
    }
}
