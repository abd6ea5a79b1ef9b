//! One property in a template, with its options, and the `{field:options}` that it becomes.

use ringlog_syslog::{Field, Template};

use super::properties::{self, Source, literal};
use super::script::Script;
use crate::dialect::posix_regex::{self, Syntax};
use crate::error::{Error, Result, suggest};

/// A position that stands for the end of the text.
pub(super) const END: i64 = 9_999_999;
const NOT_FOUND: &str = "'**FIELD NOT FOUND**'";

/// Pairs of rsyslog's option and ringlogd's.
type Options = &'static [(&'static str, &'static str)];

const TIME_FORMS: Options = &[
    ("date-rfc3339", "rfc3339"),
    ("date-rfc3164", "rfc3164"),
    ("date-rfc3164-buggyday", "rfc3164_zero"),
    ("date-mysql", "mysql"),
    ("date-pgsql", "pgsql"),
    ("date-unixtimestamp", "unix"),
    ("date-subseconds", "subseconds"),
    ("date-year", "year"),
    ("date-month", "month"),
    ("date-day", "day"),
    ("date-hour", "hour"),
    ("date-minute", "minute"),
    ("date-second", "second"),
    ("date-wday", "weekday"),
    ("date-wdayname", "weekday_name"),
    ("date-tzoffshour", "offset_hour"),
    ("date-tzoffsmin", "offset_minute"),
    ("date-tzoffsdirection", "offset_sign"),
    ("date-ordinal", "ordinal"),
    ("date-week", "week"),
    ("date-iso-week", "iso_week"),
    ("date-iso-week-year", "iso_week_year"),
];
const CASES: Options = &[("uppercase", "upper"), ("lowercase", "lower")];
/// rsyslog applies these in this order, however they are written. Of each group, it takes only the first.
const CLEANINGS: [Options; 4] = [
    &[("drop-cc", "drop_cc"), ("space-cc", "space_cc"), ("escape-cc", "escape_cc")],
    &[("secpath-drop", "secpath_drop"), ("secpath-replace", "secpath_replace")],
    &[("drop-last-lf", "drop_last_lf")],
    &[("compressspace", "compress_space")],
];
const FORMATS: Options = &[
    ("csv", "csv"),
    ("json", "rsyslog_json"),
    ("jsonf", "rsyslog_json"),
    ("jsonr", "rsyslog_json_once"),
    ("jsonfr", "rsyslog_json_once"),
];
/// `mandatory-field` bears only on modules that take an object in the place of a text.
const SWITCHES: [&str; 5] = ["date-utc", "sp-if-no-1st-sp", "pos-end-relative", "fixed-width", "mandatory-field"];

#[derive(Clone, Default)]
pub(super) struct Item {
    pub name: String,
    pub piece: Option<Piece>,
    /// 0 where it is not given. A negative `to` is how many bytes to leave off the end.
    pub from: i64,
    pub to: i64,
    /// As a string template spells them, in lower case.
    pub options: Vec<String>,
    pub out_name: Option<String>,
    pub datatype: Datatype,
    pub on_empty: OnEmpty,
}

#[derive(Clone)]
pub(super) enum Piece {
    Field { number: u32, separator: u32, in_runs: bool },
    Regex { text: String, syntax: Syntax, group: u32, nth: u32, no_match: String },
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Datatype {
    #[default]
    String,
    Number,
    Bool,
    Auto,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum OnEmpty {
    #[default]
    Keep,
    Skip,
    Null,
}

/// What the whole template asks of each property.
#[derive(Clone, Copy, Default)]
pub(super) struct Style {
    /// ringlogd's option for `option.sql` and the like.
    pub escaping: Option<&'static str>,
    pub keeps_case: bool,
}

impl Item {
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|own| own == option)
    }

    /// Those of its options that are among `known`, as they are written.
    fn among(&self, known: Options) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.options.iter().filter_map(move |own| known.iter().copied().find(|(name, _)| name == own))
    }

    /// Whether it writes `"name":value`.
    fn is_member(&self) -> bool {
        self.among(FORMATS).next().is_some_and(|(name, _)| name.starts_with("jsonf"))
    }

    pub fn is_never_empty(&self) -> bool {
        self.is_member() && self.on_empty != OnEmpty::Skip
    }

    pub fn translate(&self, script: &Script, style: Style, needs_comma: bool) -> Result<String> {
        self.check_options()?;
        let is_variable = properties::variable(script, &self.name)?.is_some();
        let cased = |name: &str| if is_variable && !style.keeps_case { name.to_ascii_lowercase() } else { name.into() };
        let source = properties::source(script, &cased(&self.name))?;
        let mut options = self.edits(&source)?;
        if self.is_member() {
            let own_name = ["$!", "$.", "!", "."].iter().find_map(|start| self.name.strip_prefix(start));
            let key = format!("\"{}\":", cased(self.out_name.as_deref().or(own_name).unwrap_or(&self.name)));
            let is_plain = (self.datatype, self.on_empty) == Default::default();
            if is_plain && style.escaping.is_none() && !needs_comma {
                return Ok(format!("{}\"{}\"", literal(&key), source.in_template(script, &options)?));
            }
            options.extend(self.json_value());
            options.push(format!("prefix={}", Template::quoted(&key)));
        }
        options.extend(style.escaping.into_iter().chain(needs_comma.then_some("comma")).map(str::to_owned));
        source.in_template(script, &options)
    }

    fn check_options(&self) -> Result<()> {
        let tables = [TIME_FORMS, CASES, FORMATS].into_iter().chain(CLEANINGS);
        let known: Vec<&str> = tables.flatten().map(|(name, _)| *name).chain(SWITCHES).collect();
        let Some(unknown) = self.options.iter().find(|option| !known.contains(&option.as_str())) else { return Ok(()) };
        Err(Error::new(format!("there is no template option `{unknown}`")).hint(suggest(unknown, known)))
    }

    fn edits(&self, source: &Source) -> Result<Vec<String>> {
        let mut edits = Vec::new();
        if source.is_time() {
            let form = self.among(TIME_FORMS).last().map_or("rfc3164", |(_, own)| own);
            match (form, self.has("date-utc")) {
                // In UTC, rsyslog always writes six digits of fraction.
                ("rfc3339", true) => edits.push("micros,utc".to_owned()),
                ("subseconds", true) => edits.push("micros,utc,21..26".to_owned()),
                (_, true) => edits.push(format!("{form},utc")),
                (_, false) => edits.push(form.to_owned()),
            }
        }
        edits.extend(self.piece.as_ref().map(|piece| piece.translate(self.is_member())).transpose()?);
        edits.extend(self.positions());
        edits.extend(self.has("sp-if-no-1st-sp").then(|| "sp_if_no_1st_sp".to_owned()));
        let cleanings = CLEANINGS.iter().filter_map(|group| group.iter().copied().find(|(name, _)| self.has(name)));
        let chosen = self.among(CASES).last().into_iter().chain(cleanings).chain(self.among(FORMATS).next());
        edits.extend(chosen.map(|(_, own)| own.to_owned()));
        Ok(edits)
    }

    fn positions(&self) -> Option<String> {
        let from = self.from.max(1);
        Some(match self.to {
            0 if self.from == 0 => return None,
            to if self.has("pos-end-relative") => format!("-{from}..-{}", to.max(1)),
            0 | END.. => format!("{from}.."),
            to @ ..0 => format!("{from}..{}", to - 1),
            to if self.has("fixed-width") => format!("{from}..{to},pad={}", to.abs_diff(from) + 1),
            to => format!("{from}..{to}"),
        })
    }

    /// The options that turn an escaped text into a value of the wanted type.
    fn json_value(&self) -> Vec<String> {
        let (option, empty) = match self.datatype {
            Datatype::String => ("quote", "\"\""),
            Datatype::Auto => ("quote_unless_digits", "\"\""),
            Datatype::Number => ("quote_unless_number", "0"),
            Datatype::Bool => ("boolean", "true"),
        };
        let default = match self.on_empty {
            OnEmpty::Keep => Some(empty),
            OnEmpty::Null => Some("null"),
            OnEmpty::Skip => None,
        };
        [option.to_owned()].into_iter().chain(default.map(|text| format!("default='{text}'"))).collect()
    }

    /// Where ringlogd does not follow rsyslog, because that would be unsafe or wrong.
    pub fn differences(&self, script: &Script, is_path: bool) -> Vec<String> {
        use Field::*;
        let Ok(Source::Field(field)) = properties::source(script, &self.name) else { return Vec::new() };
        let is_variable = matches!(field, Named(_));
        let is_cut = self.piece.is_some() || self.positions().is_some();
        let is_text = !matches!(field, Pri | FacilityCode | SeverityCode | Version) && !self.has("date-unixtimestamp");
        let has_fraction = self.has("date-rfc3339") || self.has("date-subseconds");
        let cleans = |group: Options| self.among(group).next().is_some();
        let keeps_controls = !cleans(CLEANINGS[0]) && !self.among(FORMATS).any(|(name, _)| name != "csv");
        let may_have_slash = is_variable
            || matches!(field, SpacedMsg | Raw | RawAfterPri | Tag | AppName | File)
            || field == Program && script.globals.is_on("parser.permitSlashInProgramName").unwrap_or_default();
        let differences = [
            (
                is_text && self.is_member() && matches!(self.datatype, Datatype::Number | Datatype::Auto),
                "a value that is no valid JSON number is written in quotes, so that the JSON stays valid",
            ),
            (
                self.is_member() && matches!(self.piece, Some(Piece::Field { .. })),
                "a missing field keeps its name and quotes, so that the JSON stays valid",
            ),
            (
                field == Time && self.has("date-utc") && has_fraction,
                "in UTC, a fraction such as .5 becomes .500000, where rsyslog writes .000005",
            ),
            (
                self.has("secpath-replace") && may_have_slash && (is_variable || is_cut),
                "every slash is replaced, where rsyslog leaves the second of two",
            ),
            (
                is_path && may_have_slash && !cleans(CLEANINGS[1]),
                "in a file's name, a slash or a leading dot becomes `_`, so that a sender cannot choose the directory",
            ),
            (
                is_variable
                    && keeps_controls
                    && !is_path
                    && (script.makes_controls.get() || script.modules.contains_key("mmjsonparse")),
                "a control character in a variable is written in octal, such as #012, so that a record is one line",
            ),
        ];
        let found = differences.into_iter().filter(|(applies, _)| *applies);
        let notes = found.map(|(_, difference)| format!("`{}`: {difference}", self.name));
        notes.chain(properties::difference(&self.name).map(str::to_owned)).collect()
    }
}

impl Piece {
    fn translate(&self, is_member: bool) -> Result<String> {
        let (text, syntax, group, nth, no_match) = match self {
            Self::Field { number: 0, .. } => {
                return Err(Error::new("there is no field 0").hint("count the fields from 1"));
            }
            Self::Field { number, separator, in_runs } => {
                // rsyslog applies no other option to its text for a missing field.
                let (runs, or_else) = (if *in_runs { "+" } else { "" }, if is_member { "else" } else { "stop" });
                return Ok(format!("part={number}/{separator}{runs},{or_else}={NOT_FOUND}"));
            }
            Self::Regex { text, syntax, group, nth, no_match } => (text, *syntax, *group, *nth, no_match),
        };
        let or_else = match no_match.to_ascii_uppercase().as_str() {
            "DFLT" => ",else='**NO MATCH**'",
            "BLANK" => "",
            "ZERO" => ",else='0'",
            "FIELD" => ",else=whole",
            _ => {
                let error =
                    Error::new(format!("`{no_match}` does not say what to write when the regex does not match"));
                return Err(error.hint("use DFLT, BLANK, ZERO or FIELD"));
            }
        };
        let regex = Template::quoted(posix_regex::compile(text, syntax)?.as_str());
        let group = if group > 0 { format!(",group={group}") } else { String::new() };
        let nth = if nth > 0 { format!(",nth={}", nth.saturating_add(1)) } else { String::new() };
        Ok(format!("regex={regex}{group}{nth}{or_else}"))
    }
}
