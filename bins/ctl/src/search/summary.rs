//! Counts of the matching lines: in all, by keys, or over time.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use serde_json::{Map, Value, json};

use super::facts::Key;
use super::options::Search;
use super::print::Printer;
use crate::text::{Table, or_dash, span};

/// Follows each key's value in the text of a hit. It is replaced within a value.
pub const KEY_END: u8 = 0xff;
const MAX_GROUPS: usize = 1_000_000;
const MAX_BARS: i64 = 40;
const BAR_COLUMNS: u64 = 48;
const DAY: i64 = 86_400;
/// In seconds. Each is a multiple of the one before, so that bars can be joined. After the last they double.
const STEPS: [i64; 14] = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, DAY, 7 * DAY];

pub struct Summary<'a> {
    options: &'a Search,
    zone: &'a TimeZone,
    total: u64,
    groups: HashMap<Vec<u8>, u64>,
    /// By the number of steps since the epoch, on the local clock.
    bars: BTreeMap<i64, u64>,
    step: i64,
    /// The last line's second, and the same on the local clock.
    second: Option<(i64, i64)>,
}

impl<'a> Summary<'a> {
    pub fn new(options: &'a Search, zone: &'a TimeZone) -> Self {
        Summary { options, zone, total: 0, groups: HashMap::new(), bars: BTreeMap::new(), step: 1, second: None }
    }

    pub fn add(&mut self, time: i64, values: &[u8]) -> Result<()> {
        self.total += 1;
        if self.options.histogram {
            self.add_to_bar(time.div_euclid(1_000_000));
        } else if !values.is_empty() {
            match self.groups.get_mut(values) {
                Some(count) => *count += 1,
                None => _ = self.groups.insert(values.to_vec(), 1),
            }
            ensure!(self.groups.len() <= MAX_GROUPS, "there are more than {MAX_GROUPS} groups; narrow the search");
        }
        Ok(())
    }

    fn add_to_bar(&mut self, second: i64) {
        let offset = || self.zone.to_offset(Timestamp::from_second(second).unwrap_or_default()).seconds();
        self.second = self.second.filter(|(last, _)| *last == second);
        let (_, local) = *self.second.get_or_insert_with(|| (second, second + i64::from(offset())));
        *self.bars.entry(local.div_euclid(self.step)).or_default() += 1;
        while self.span().is_some_and(|(first, last)| last - first >= MAX_BARS) {
            let step = STEPS.into_iter().find(|&step| step > self.step).unwrap_or(2 * self.step);
            for (number, count) in std::mem::take(&mut self.bars) {
                *self.bars.entry(number.div_euclid(step / self.step)).or_default() += count;
            }
            self.step = step;
        }
    }

    fn span(&self) -> Option<(i64, i64)> {
        Some((*self.bars.first_key_value()?.0, *self.bars.last_key_value()?.0))
    }

    pub fn print(&self, printer: &mut Printer<impl Write>) -> io::Result<()> {
        let (headings, rows) = match self.options {
            Search { histogram: true, .. } => self.bar_rows(),
            Search { count: false, .. } => self.group_rows(),
            options if options.is_json() => return writeln!(printer.out, "{}", json!({"count": self.total})),
            _ => return writeln!(printer.out, "{}", self.total),
        };
        if self.options.is_json() {
            return rows.iter().try_for_each(|(_, json)| printer.print(Some(json.to_string().as_bytes())));
        }
        let mut table = Table::new(&Vec::from_iter(headings.iter().map(String::as_str)));
        rows.iter().for_each(|(cells, _)| table.row(&Vec::from_iter(cells.iter().map(|cell| cell as &dyn Display))));
        if rows.is_empty() { Ok(()) } else { write!(printer.out, "{table}") }
    }

    /// The headings, and each row as cells and as JSON. The largest count is first.
    fn group_rows(&self) -> (Vec<String>, Vec<(Vec<String>, Value)>) {
        let (keys, mut groups) = (&self.options.count_by, Vec::from_iter(&self.groups));
        groups.sort_by_key(|&(values, &count)| (std::cmp::Reverse(count), values));
        let rows = groups.into_iter().map(|(values, &count)| {
            let (mut cells, mut json) = (vec![count.to_string()], Map::from_iter([("count".into(), count.into())]));
            for (key, value) in keys.iter().zip(values.split(|&byte| byte == KEY_END).map(String::from_utf8_lossy)) {
                let value = Some(value).filter(|value| !value.is_empty());
                let uid = value.as_ref().filter(|_| *key == Key::Uid).and_then(|uid| uid.parse::<u32>().ok());
                json.insert(key.name(), uid.map_or(json!(value), Value::from));
                cells.push(or_dash(value));
            }
            (cells, json.into())
        });
        let headings = [">LINES".to_owned()].into_iter().chain(keys.iter().map(|key| key.name().to_uppercase()));
        (headings.collect(), rows.collect())
    }

    fn bar_rows(&self) -> (Vec<String>, Vec<(Vec<String>, Value)>) {
        let most = self.bars.values().copied().max().unwrap_or(1);
        let rows = self.span().into_iter().flat_map(|(first, last)| first..=last).map(|number| {
            let count = self.bars.get(&number).copied().unwrap_or(0);
            let local = Offset::UTC.to_datetime(Timestamp::from_second(number * self.step).unwrap_or_default());
            let start = self.zone.to_timestamp(local).unwrap_or_default();
            let start = start.display_with_offset(self.zone.to_offset(start)).to_string();
            let bar = "#".repeat((count * BAR_COLUMNS).div_ceil(most) as usize);
            let cells = vec![local.strftime("%F %T").to_string(), count.to_string(), bar];
            (cells, json!({"start": start, "seconds": self.step, "count": count}))
        });
        let step = span(self.step);
        let step = step.split(' ').next().unwrap_or_default();
        (vec!["FROM".into(), ">LINES".into(), format!("IN {step}")], rows.collect())
    }
}
