//! The command line of `search`.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args, ValueEnum};
use ringlog_syslog::Selector;

use super::boots::Boot;
use super::facts::Key;
use super::time::When;
use crate::logs::LocationOptions;

/// These are held in memory.
const MAX_LAST_LINES: u64 = 1_000_000;
const MAX_CONTEXT_LINES: u64 = 10_000;

#[derive(Args)]
#[command(group = ArgGroup::new("summary").multiple(false).conflicts_with_all(["follow", "lines", "context", "before", "after"]))]
pub struct Search {
    /// Show only lines that contain this text
    pub text: Option<String>,
    /// Show only lines that match this regex
    #[arg(short = 'e', long, short_alias = 'g', aliases = ["grep", "regexp"], allow_hyphen_values = true)]
    pub regex: Vec<String>,
    /// Ignore letter case in TEXT and --regex
    #[arg(short, long)]
    pub ignore_case: bool,
    /// Show the lines that TEXT and --regex do not match
    #[arg(short = 'v', long)]
    pub invert_match: bool,

    /// Received at or after this time: RFC 3339, 02:10, 'yesterday 02:10', 2026-03-04, -15m or '15m ago'
    #[arg(short = 'S', long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<When>,
    /// Received at or before this time. A time with no day follows the day of --since
    #[arg(short = 'U', long, value_name = "TIME", allow_hyphen_values = true, conflicts_with = "follow")]
    pub until: Option<When>,
    /// Show only what this user sent to a Unix socket, by number or name
    #[arg(long, value_name = "USER", value_parser = crate::tail::uid)]
    pub uid: Vec<u32>,
    /// Show only this tenant's messages
    #[arg(long, value_name = "NAME")]
    pub tenant: Vec<String>,
    /// Show only this input's messages
    #[arg(long, value_name = "NAME")]
    pub input: Vec<String>,
    /// Show only this host's messages, in any letter case
    #[arg(long, value_name = "NAME")]
    pub host: Vec<String>,
    /// Show only this program's messages; 'postfix' also stands for 'postfix/smtp'
    #[arg(long, visible_alias = "program", value_name = "NAME")]
    pub app: Vec<String>,
    /// Show only these facilities and severities, such as 'auth.*;*.err'
    #[arg(long, value_name = "SELECTOR")]
    pub select: Vec<Selector>,
    /// Show only one boot: 0 for the latest in the logs, -1 for the one before, 1 for the first, or a boot id
    #[arg(short, long, num_args = 0..=1, default_missing_value = "0", allow_negative_numbers = true)]
    pub boot: Option<Boot>,

    /// Search only this output's files
    #[arg(long, value_name = "NAME")]
    pub output: Vec<String>,
    /// Search only this file and those rotated from it. It needs no config
    #[arg(long, value_name = "PATH")]
    pub file: Vec<PathBuf>,

    /// Show the last 10 lines, or those that --lines or --since choose, and then new ones as they are written
    #[arg(short, long)]
    pub follow: bool,
    /// Show only the last N lines, up to a million
    #[arg(short = 'n', long, value_name = "N", value_parser = up_to(MAX_LAST_LINES))]
    pub lines: Option<usize>,
    /// Also show N lines before and after each match, up to 10000
    #[arg(short = 'C', long, value_name = "N", value_parser = up_to(MAX_CONTEXT_LINES))]
    pub context: Option<usize>,
    /// Also show N lines before each match
    #[arg(short = 'B', long = "before-context", value_name = "N", value_parser = up_to(MAX_CONTEXT_LINES))]
    pub before: Option<usize>,
    /// Also show N lines after each match
    #[arg(short = 'A', long = "after-context", value_name = "N", value_parser = up_to(MAX_CONTEXT_LINES))]
    pub after: Option<usize>,
    /// Print only the number of matching lines
    #[arg(short, long, group = "summary")]
    pub count: bool,
    /// Print the number of matching lines for each value of these keys, as in 'host,app'
    #[arg(long, value_name = "KEYS", value_delimiter = ',', ignore_case = true, group = "summary")]
    pub count_by: Vec<Key>,
    /// Draw the number of matching lines over time
    #[arg(long, group = "summary")]
    pub histogram: bool,
    /// With json, each line or count is an object, with what the index knows of it
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,

    #[command(flatten)]
    pub location: LocationOptions,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(0..=most)
}

impl Search {
    pub fn is_json(&self) -> bool {
        self.json || self.format == Format::Json
    }

    pub fn is_summary(&self) -> bool {
        self.count || self.histogram || !self.count_by.is_empty()
    }

    /// How many lines before a match, and how many after.
    pub fn context(&self) -> (usize, usize) {
        (self.before.or(self.context).unwrap_or(0), self.after.or(self.context).unwrap_or(0))
    }
}
