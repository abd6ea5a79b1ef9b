//! Tables, sizes and spans of time, for people.

use std::fmt;
use std::io::{self, Write};

use ringlog_syslog::terminal_safe;

/// Columns as wide as their widest cell. A heading that starts with `>` is for a column aligned to the right.
pub struct Table {
    to_the_right: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Table {
            to_the_right: headings.iter().map(|heading| heading.starts_with('>')).collect(),
            rows: vec![headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect()],
        }
    }

    pub fn row(&mut self, cells: &[&dyn fmt::Display]) {
        self.rows.push(cells.iter().map(|cell| safe(cell.to_string())).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let widest = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        // `format!` takes no greater width.
        let widths: Vec<usize> =
            (0..self.to_the_right.len()).map(|column| widest(column).min(u16::MAX.into())).collect();
        for row in &self.rows {
            let padded = row.iter().zip(&widths).zip(&self.to_the_right).map(|((cell, &width), &right)| match right {
                true => format!("{cell:>width$}"),
                false => format!("{cell:<width$}"),
            });
            writeln!(f, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// Writes to standard error, which may be a broken pipe.
pub fn say(text: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "ringlogctl: {text}");
}

/// Text that cannot steer a terminal.
pub fn safe(text: impl AsRef<[u8]>) -> String {
    let mut shown = Vec::new();
    terminal_safe(text.as_ref(), &mut shown);
    String::from_utf8_lossy(&shown).into_owned()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

pub fn size(bytes: u64) -> String {
    // What would round up to 1024 takes the next unit.
    let power = (bytes.saturating_add(bytes / 20_000).max(1).ilog2() / 10).min(4);
    match power {
        0 => format!("{bytes} B"),
        _ => format!("{:.1} {}iB", bytes as f64 / (1u64 << (10 * power)) as f64, &"KMGT"[power as usize - 1..][..1]),
    }
}

/// The two largest units of a span.
pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// Seconds since the epoch, in local time.
pub fn local_time(seconds: i64) -> String {
    let zoned =
        jiff::Timestamp::from_second(seconds).unwrap_or_default().to_zoned_datetime(jiff::tz::TimeZone::system());
    zoned.strftime("%F %T").to_string()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_spans_take_the_largest_unit_that_fits() {
        assert_eq!([0, 1023, 1024, 5 << 29].map(size), ["0 B", "1023 B", "1.0 KiB", "2.5 GiB"]);
        assert_eq!([-1, 59, 61, 3600, 90_000].map(span), ["0s", "59s", "1m 1s", "1h 0m", "1d 1h"]);
    }
}
