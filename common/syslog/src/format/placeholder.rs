//! Reads one `{field:option,option}`.

use jiff::tz::TimeZone;

use super::edit::{EDITS, Edit, Fallback, Search, Take, Wanted};
use super::time_form::{STANDALONE_TIME_FORMS, TIME_FORMS, TimeForm};
use crate::field::{FIELD_NAMES, Field};
use crate::pattern::Pattern;
use crate::setting::{SettingError, refusal};

const MAX_OPTIONS: usize = 32;
const MAX_WIDTH: usize = 4096;
/// Each match before the wanted one costs a search.
const MAX_MATCH_NUMBER: usize = 100;
const MAX_GROUP: usize = 9;
const OPTIONS_WITH_VALUES: &str = "FIRST..LAST, part=N/CODE, regex='REGEX', group=N, nth=N, else='TEXT', stop='TEXT', \
    default='TEXT', prefix='TEXT', map='FROM'='TO', pad=N";

/// What stands between one pair of braces.
#[derive(Clone, Debug)]
pub(crate) struct Placeholder {
    pub field: Field,
    pub time_form: TimeForm,
    pub time_zone: ShownZone,
    pub notation: Notation,
    pub edits: Vec<Edit>,
    /// Unless it is empty or follows a `{`, a comma and a space come before it.
    pub has_comma: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ShownZone {
    /// The sender's for `time`, and this machine's for `received`.
    Own,
    Local,
    Utc,
    /// A POSIX rule, so that no process has to read a zone's file.
    Rule(TimeZone),
}

/// How a value becomes the text that the edits start from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Notation {
    /// Only an object or array is JSON.
    Plain,
    /// Likewise, but with rsyslog's escapes, and with or without its spaces.
    Rsyslog {
        is_spaced: bool,
    },
    JsonValue,
}

const NOTATIONS: [(&str, Notation); 3] = [
    ("json_value", Notation::JsonValue),
    ("spaced", Notation::Rsyslog { is_spaced: true }),
    ("unspaced", Notation::Rsyslog { is_spaced: false }),
];

fn named<T: Clone>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.clone())
}

fn names<T>(table: &[(&str, T)]) -> String {
    table.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

impl Placeholder {
    pub fn is_time(&self) -> bool {
        matches!(self.field, Field::Time | Field::Received)
    }

    /// Starts after the `{`. Also returns what follows the `}`.
    pub(super) fn read(text: &str) -> Result<(Self, &str), SettingError> {
        let unclosed = || refusal!("a {{ or a ' is never closed; write {{{{ for a brace, and '' for a quote in quotes");
        let text = text.trim_start();
        let (name, mut rest) = text.split_at(name_length(text).ok_or_else(unclosed)?);
        let mut placeholder = Self::named(if name.ends_with("\\ ") { name } else { name.trim_end() })?;
        while !rest.starts_with('}') {
            let option;
            (option, rest) = rest[1..].split_at(unquoted(&rest[1..], [',', '}']).ok_or_else(unclosed)?);
            placeholder.add_option(option.trim_start_matches(':').trim())?;
            if placeholder.edits.len() > MAX_OPTIONS {
                return Err(refusal!("a field may have at most {MAX_OPTIONS} options"));
            }
        }
        Ok((placeholder, &rest[1..]))
    }

    fn named(name: &str) -> Result<Self, SettingError> {
        let standalone = &TIME_FORMS[..STANDALONE_TIME_FORMS];
        let (mut time_form, mut edits) = (TimeForm::Rfc3339, Vec::new());
        let field = if let Some(form) = named(standalone, name) {
            time_form = form;
            Field::Received
        } else if let Some(path) = name.strip_prefix('.') {
            Field::Named(path.parse()?)
        } else if let Some(inside) = name.strip_prefix("sd[").and_then(|rest| rest.strip_suffix(']')) {
            let (id, param) = inside.split_once(' ').ok_or_else(|| refusal!("write {{sd[id param]}}, with a space"))?;
            Field::Sd(id.to_owned(), param.to_owned())
        } else if name.starts_with('\'') {
            edits.push(Edit::Text(in_quotes(name)?));
            Field::Msg
        } else {
            named(FIELD_NAMES, name).ok_or_else(|| {
                let (fields, dates) = (names(FIELD_NAMES), names(standalone));
                refusal!(
                    "unknown field {name:?}; write {{{{ for a brace, or use one of {fields}, sd[id param], {dates}, \
                     or {{.{name}}} for a named field"
                )
            })?
        };
        Ok(Self { field, time_form, time_zone: ShownZone::Own, notation: Notation::Plain, edits, has_comma: false })
    }

    fn add_option(&mut self, option: &str) -> Result<(), SettingError> {
        if let Some((name, value)) = option.split_once('=') {
            let added = self.add_valued(&name.trim().to_ascii_lowercase(), value.trim());
            return added.map_err(|why| refusal!("in option {option:?}, {why}"));
        }
        let name = option.replace('-', "_");
        let form = named(&TIME_FORMS, &name);
        let zone = named(&[("local", ShownZone::Local), ("utc", ShownZone::Utc)], &name);
        if form.is_some() || zone.is_some() {
            if !self.is_time() {
                return Err(refusal!("option {option:?} applies only to time and received"));
            }
            self.time_form = form.unwrap_or(self.time_form);
            zone.into_iter().for_each(|zone| self.time_zone = zone);
        } else if let Some(notation) = named(&NOTATIONS, &name) {
            if !self.edits.is_empty() {
                return Err(refusal!("option {option:?} needs the value as it is; put it first"));
            }
            self.notation = notation;
        } else if let Some((first, last)) = option.split_once("..") {
            self.edits.push(range(first, last).map_err(|why| refusal!("in option {option:?}, {why}"))?);
        } else if name.eq_ignore_ascii_case("comma") {
            self.has_comma = true;
        } else if !name.is_empty() {
            self.edits.push(named(EDITS, &name).ok_or_else(|| refusal!("unknown option {option:?}; {}", advice()))?);
        }
        Ok(())
    }

    fn add_valued(&mut self, name: &str, value: &str) -> Result<(), SettingError> {
        if name == "zone" && self.is_time() {
            let zone = TimeZone::posix(&in_quotes(value)?);
            let refused = |_| refusal!("the zone is no POSIX rule; write one such as 'CET-1CEST,M3.5.0,M10.5.0/3'");
            return zone.map(|zone| self.time_zone = ShownZone::Rule(zone)).map_err(refused);
        }
        let take = |what, nth| Edit::Take(Box::new(Take { what, nth, or_else: Fallback::Text(String::new()) }));
        let edit = match (name, self.edits.last_mut()) {
            ("default", _) => Edit::Default(in_quotes(value)?),
            ("prefix", _) => Edit::Prefix(in_quotes(value)?),
            ("pad", _) => Edit::Pad(bounded(value, 1, MAX_WIDTH)?),
            ("regex", _) => take(Wanted::Match(Search::new(Pattern::decode(&in_quotes(value)?)?)), 0),
            ("part", _) => {
                let (number, code) = value.split_once('/').unwrap_or((value, "32"));
                let (code, in_runs) = code.strip_suffix('+').map_or((code, false), |code| (code, true));
                let separator = code.parse().map_err(|_| refusal!("{code:?} is not a byte's code"))?;
                let number = position(number, 1)?.try_into().map_err(|_| refusal!("parts count from 1"));
                take(Wanted::Part { separator, in_runs }, number.map(|number: usize| number - 1)?)
            }
            ("map", last) => {
                let middle = unquoted(value, ['=']).ok_or_else(|| refusal!("write map='FROM'='TO'"))?;
                let pair = (in_quotes(&value[..middle])?, in_quotes(&value[middle + 1..])?);
                let Some(Edit::Map(pairs)) = last else {
                    self.edits.push(Edit::Map(vec![pair]));
                    return Ok(());
                };
                pairs.push(pair);
                return Ok(());
            }
            ("else" | "stop" | "group" | "nth", Some(Edit::Take(take))) => return qualify(take, name, value),
            ("else" | "stop" | "group" | "nth", _) => return Err(refusal!("{name} must follow a regex or a part")),
            _ => return Err(refusal!("{name:?} is not known; {}", advice())),
        };
        self.edits.push(edit);
        Ok(())
    }
}

fn advice() -> String {
    let (edits, notations, forms) = (names(EDITS), names(&NOTATIONS), names(&TIME_FORMS));
    format!("use {OPTIONS_WITH_VALUES}, {edits}, {notations}, comma; or for a time local, utc, zone='RULE', {forms}")
}

fn qualify(take: &mut Take, name: &str, value: &str) -> Result<(), SettingError> {
    match (name, &mut take.what) {
        ("else", _) if value.eq_ignore_ascii_case("whole") => take.or_else = Fallback::Whole,
        ("else", _) => take.or_else = Fallback::Text(in_quotes(value)?),
        ("stop", _) => take.or_else = Fallback::FinalText(in_quotes(value)?),
        ("group", Wanted::Match(search)) => search.group = bounded(value, 0, MAX_GROUP)?,
        (_, Wanted::Match(_)) => take.nth = bounded(value, 1, MAX_MATCH_NUMBER)? - 1,
        _ => return Err(refusal!("{name} must follow a regex")),
    }
    Ok(())
}

fn range(first: &str, last: &str) -> Result<Edit, SettingError> {
    let (first, last) = (position(first, 1)?, position(last, isize::MAX)?);
    let is_reversed = first > last && first.signum() == last.signum();
    Ok(if is_reversed { Edit::Bytes { first: last, last: first } } else { Edit::Bytes { first, last } })
}

fn position(text: &str, absent: isize) -> Result<isize, SettingError> {
    match text.parse() {
        Ok(position) if position != 0 => Ok(position),
        _ if text.is_empty() => Ok(absent),
        _ => Err(refusal!("{text:?} is not a position; they count from 1")),
    }
}

fn bounded(text: &str, least: usize, most: usize) -> Result<usize, SettingError> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| refusal!("{text:?} is not a number from {least} to {most}"))
}

fn name_length(text: &str) -> Option<usize> {
    let is_end = |letter| letter == ':' || letter == '}';
    let mut is_escaped = false;
    match text.as_bytes() {
        [b'\'', ..] => unquoted(text, [':', '}']),
        [b'.', ..] => text.find(|letter| {
            let is_plain = !is_escaped;
            is_escaped = is_plain && letter == '\\';
            is_plain && is_end(letter)
        }),
        _ => {
            // A structured-data id may hold a colon.
            let id_end = text[..text.find('}')?].find(']').filter(|_| text.starts_with("sd[")).unwrap_or(0);
            Some(id_end + text[id_end..].find(is_end)?)
        }
    }
}

/// Where the first of `ends` is that is not between quotes.
fn unquoted<const N: usize>(text: &str, ends: [char; N]) -> Option<usize> {
    let mut is_quoted = false;
    text.find(|letter| {
        is_quoted ^= letter == '\'';
        !is_quoted && ends.contains(&letter)
    })
}

fn in_quotes(text: &str) -> Result<String, SettingError> {
    let inside = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let inside = inside.filter(|inside| !inside.replace("''", "").contains('\''));
    inside.map(|inside| inside.replace("''", "'")).ok_or_else(|| refusal!("{text:?} must be in single quotes"))
}

impl Field {
    /// What stands for it between a template's braces.
    pub fn placeholder(&self) -> String {
        match self {
            Field::Sd(id, param) => format!("sd[{id} {param}]"),
            Field::Named(path) => {
                let (mut name, mut is_escaped) = (".".to_owned(), false);
                for letter in path.to_string().chars() {
                    name.extend((!is_escaped && ":}".contains(letter)).then_some('\\').into_iter().chain([letter]));
                    is_escaped = !is_escaped && letter == '\\';
                }
                name
            }
            _ => FIELD_NAMES.iter().filter(|(_, field)| field == self).map(|(name, _)| *name).collect(),
        }
    }
}
