//! Results: the figures of one run, and a table of their medians with ringlogd's ratio to the best peer.

use std::fmt;

use crate::harness::DeliveryCounts;

#[derive(Clone, Copy)]
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    more_is_better: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub figures: Vec<Figure>,
    pub faults: Vec<String>,
}

impl Outcome {
    /// Adds a figure of which more is better.
    pub fn gain(mut self, name: &'static str, value: f64) -> Self {
        self.figures.push(Figure { name, value, more_is_better: true });
        self
    }

    /// Adds a figure of which less is better.
    pub fn cost(mut self, name: &'static str, value: f64) -> Self {
        self.figures.push(Figure { name, value, more_is_better: false });
        self
    }

    pub fn fault_if(mut self, happened: bool, fault: &str) -> Self {
        self.faults.extend(happened.then(|| fault.to_owned()));
        self
    }

    /// Notes whatever kept the lines at `place` from being exactly those sent.
    pub fn checked(mut self, place: &str, counts: &DeliveryCounts) -> Self {
        let counts = [
            (counts.lost, "lost"),
            (counts.repeated, "repeated"),
            (counts.reordered, "reordered"),
            (counts.damaged, "damaged"),
            (counts.unexpected, "misrouted"),
        ];
        let faults = counts.into_iter().filter(|&(count, _)| count > 0);
        self.faults.extend(faults.map(|(count, fault)| format!("{count} {fault} ({place})")));
        self
    }
}

pub struct Row {
    pub label: String,
    pub is_peer: bool,
    pub outcome: Outcome,
}

/// Every row has the same figures, in the same order. Where there are peers, ringlogd is the first row.
pub struct Table {
    pub rows: Vec<Row>,
}

/// Sorts `values`, and returns the one that is `fraction` of the way up.
pub fn percentile(values: &mut [f64], fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * fraction) as usize).min(values.len() - 1)]
}

/// At least three significant digits, with thousands separated. NaN stands for no figure.
pub fn readable(value: f64) -> String {
    if value.is_nan() {
        return "-".to_owned();
    }
    if value >= 1000.0 && value.is_finite() {
        let whole = value.round() as u64;
        let thousands = whole / 1000;
        let head = if thousands < 1000 { thousands.to_string() } else { readable(thousands as f64) };
        return format!("{head},{:03}", whole % 1000);
    }
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&step| value < step && value.fract() != 0.0).count();
    format!("{value:.decimals$}")
}

impl Table {
    /// Each figure is its median; a fault in any run is kept.
    pub fn of_medians(variants: impl Iterator<Item = (String, Vec<Outcome>)>) -> Self {
        let row = |(label, runs): (String, Vec<Outcome>)| {
            let median = |(column, figure): (usize, &Figure)| {
                let mut values: Vec<f64> = runs.iter().map(|run| run.figures[column].value).collect();
                Figure { value: percentile(&mut values, 0.5), ..*figure }
            };
            let figures = runs[0].figures.iter().enumerate().map(median).collect();
            let faults = runs.into_iter().flat_map(|run| run.faults).collect();
            Row { label, is_peer: false, outcome: Outcome { figures, faults } }
        };
        Table { rows: variants.map(row).collect() }
    }

    /// For a scenario that this machine cannot run.
    pub fn skipped(needs: &str) -> Self {
        Table::of_medians([(format!("needs {needs}"), vec![Outcome::default().cost("skipped", 1.0)])].into_iter())
    }

    pub fn columns(&self) -> &[Figure] {
        &self.rows[0].outcome.figures
    }

    pub fn faults_ringlogd(&self) -> bool {
        self.rows.iter().any(|row| !row.is_peer && !row.outcome.faults.is_empty())
    }

    /// Against whichever peer did best in this column.
    fn ratio(&self, column: usize) -> Option<f64> {
        let ours = self.columns()[column];
        let peers = self.rows.iter().filter(|row| row.is_peer).map(|row| row.outcome.figures[column].value);
        let ratios = peers.map(|theirs| if ours.more_is_better { ours.value / theirs } else { theirs / ours.value });
        ratios.reduce(f64::min).filter(|ratio| ratio.is_finite())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut line = |label: &str, cells: Vec<String>, note: &str| {
            let padded = cells.iter().zip(self.columns()).map(|(cell, column)| {
                let width = column.name.len().max(9) + 3;
                format!("{cell:>width$}")
            });
            writeln!(f, "{}", format!("  {label:<24}{}   {note}", padded.collect::<String>()).trim_end())
        };
        line("", self.columns().iter().map(|column| column.name.to_owned()).collect(), "")?;
        for Row { label, outcome, .. } in &self.rows {
            let cells = outcome.figures.iter().map(|figure| readable(figure.value)).collect();
            line(label, cells, &outcome.faults.join(", "))?;
        }
        if self.rows.iter().any(|row| row.is_peer) {
            let ratio = |column| self.ratio(column).map_or("-".to_owned(), |ratio| format!("{ratio:.2}x"));
            line("against the best peer", (0..self.columns().len()).map(ratio).collect(), "")?;
        }
        Ok(())
    }
}
