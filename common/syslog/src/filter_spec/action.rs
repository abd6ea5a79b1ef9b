//! Filters, and what they can do to a record.

use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::expression::Expression;
use crate::extract::Syntax;
use crate::field::Field;
use crate::fields::FieldPath;
use crate::format::Template;
use crate::parse::SyslogNgHeader;
use crate::pattern::Pattern;
use crate::priority::{Facility, Severity};
use crate::scrub::Scrub;
use crate::setting::{SettingError, refusal, serde_checked};

/// How deep the lists within one list may nest.
pub const MAX_BLOCK_DEPTH: usize = 8;

/// An action, taken on the records that meet a condition, or on all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<Condition>,
    pub then: Action,
}

/// What a filter does to a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub enum Action {
    /// Accepts the record and skips the remaining filters.
    Keep,
    Drop,
    /// On an output: it takes the record and later outputs do not. On an input: no further output sees it.
    Stop,
    /// Replaces every match in a field. `$1` and `${name}` in the replacement stand for groups.
    Rewrite(Field, Pattern, String),
    /// Replaces every match, anywhere in the sender's text or in the named fields, with `[REDACTED]`.
    Redact(Pattern),
    Set(Field, String),
    Facility(Facility),
    Severity(Severity),
    /// Puts the kernel's uid of the sender before the text, as `[uid 33] `.
    MarkUid,
    /// Like `Set`, from a template.
    SetFrom(Field, Template),
    /// Hides all but the last four digits of each payment card's number, wherever `Redact` looks.
    MaskCards,
    /// Replaces a field's value with `[REDACTED]`, there and wherever the text has it.
    RedactField(FieldPath),
    /// Takes addresses or stray bytes out of the text.
    Scrub(Scrub),
    /// Makes named fields of the text. Those that the record has stay as they are.
    Parse(Syntax),
    ParseField {
        from: Field,
        with: Syntax,
        #[serde(default = "FieldPath::all")]
        into: FieldPath,
        /// Whether a parsed field replaces one that the record has.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        replace: bool,
    },
    /// Reads a field as a whole message, whose header and text take the place of the record's.
    Reread(Field, SyslogNgHeader),
    Put(FieldPath, Template),
    Remove(FieldPath),
    Rename(FieldPath, FieldPath),
    Convert(FieldPath, Type),
    /// From RFC 3339, or from a count since the epoch.
    TimeFrom(Field),
    /// From text in a `strptime` format.
    ParseTime(Field, String),
    SeverityFrom(Field),
    Lookup {
        table: String,
        key: Field,
        into: FieldPath,
    },
    /// Drops all but one record in so many.
    Sample(u32),
    Assign(FieldPath, Expression),
    /// rsyslog's `set`. Where the field exists, an object is merged into the top of the field's scope instead, and
    /// no other value replaces an object.
    Update(FieldPath, Expression),
    Do(Vec<Filter>),
    /// Runs only the first whose condition holds.
    First(Vec<Filter>),
    /// Runs them on a copy of the record, so that nothing which they change or decide outlasts them.
    Fork(Vec<Filter>),
    /// Runs each on a copy of its own, until one ends in `Stop`. It drops the record if no copy was kept.
    Branches(Vec<Filter>),
    /// Runs them with each member of an array or object in a field.
    ForEach(FieldPath, Expression, Vec<Filter>),
    /// Runs a named list.
    Call(String),
    /// Runs the list of this name, in any letter case.
    CallNamed(Expression),
    /// Gives the record, as it stands, to this output.
    Emit(String),
}

/// What `Convert` can make of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    Integer,
    Float,
    Boolean,
    Text,
}

impl Action {
    /// Checks what the types cannot. Code that builds an action without deserialising it calls this.
    pub fn check(&self) -> Result<(), SettingError> {
        self.expression().map_or(Ok(()), Expression::check)?;
        match self {
            Self::Set(Field::Sd(..), _) | Self::SetFrom(Field::Sd(..), _) => {
                Err(refusal!("Set cannot add structured data; to change a parameter that is there, use Rewrite"))
            }
            Self::Set(Field::Named(path), _) | Self::SetFrom(Field::Named(path), _) => {
                Err(refusal!("to set a named field, use Put({path:?}, \"template\")"))
            }
            Self::Set(field, _) | Self::SetFrom(field, _) => check_changeable(field),
            Self::Rewrite(field, pattern, with) => pattern.check_replacement(with).and(check_changeable(field)),
            Self::Parse(syntax) | Self::ParseField { with: syntax, .. } => syntax.check(),
            Self::Put(path, _) | Self::Convert(path, _) | Self::RedactField(path) | Self::Lookup { into: path, .. }
                if path.depth() == 0 =>
            {
                Err(refusal!("this action needs a field's name, such as \"user.name\""))
            }
            Self::Scrub(scrub) => scrub.check(),
            Self::ParseTime(_, format) => check_time_format(format),
            Self::Sample(0) => Err(refusal!("Sample(0) would keep nothing; Sample(10) keeps one record in ten")),
            _ if self.depth() > MAX_BLOCK_DEPTH => Err(refusal!(
                "lists of filters nest more than {MAX_BLOCK_DEPTH} deep; move some to `rules`, and Call them"
            )),
            _ => Ok(()),
        }
    }

    /// The filters inside it.
    pub fn filters(&self) -> &[Filter] {
        match self {
            Self::Do(filters) | Self::First(filters) | Self::Fork(filters) => filters,
            Self::Branches(filters) | Self::ForEach(_, _, filters) => filters,
            _ => &[],
        }
    }

    pub fn filters_mut(&mut self) -> Option<&mut Vec<Filter>> {
        match self {
            Self::Do(filters) | Self::First(filters) | Self::Fork(filters) => Some(filters),
            Self::Branches(filters) | Self::ForEach(_, _, filters) => Some(filters),
            _ => None,
        }
    }

    pub fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Assign(_, it) | Self::Update(_, it) => Some(it),
            Self::ForEach(_, it, _) | Self::CallNamed(it) => Some(it),
            _ => None,
        }
    }

    /// The field that it writes. That is all of them for `Parse`, for which it gives None.
    pub fn target(&self) -> Option<&FieldPath> {
        match self {
            Self::RedactField(path) => Some(path),
            Self::Put(path, _) | Self::Remove(path) | Self::Rename(_, path) | Self::Convert(path, _) => Some(path),
            Self::Assign(path, _) | Self::Update(path, _) | Self::ForEach(path, ..) => Some(path),
            Self::ParseField { into, .. } | Self::Lookup { into, .. } | Self::Rewrite(Field::Named(into), ..) => {
                Some(into)
            }
            _ => None,
        }
    }

    pub fn changes_fields(&self) -> bool {
        self.target().is_some() || matches!(self, Self::Parse(_))
    }

    fn depth(&self) -> usize {
        self.filters().iter().map(|filter| 1 + filter.then.depth()).max().unwrap_or(0)
    }
}

impl Filter {
    /// The names of the tables that it looks in, apart from the filters inside it.
    pub fn tables(&self) -> impl Iterator<Item = &str> {
        let own = if let Action::Lookup { table, .. } = &self.then { Some(table.as_str()) } else { None };
        let of_condition = self.when.iter().flat_map(Condition::tables);
        own.into_iter().chain(of_condition).chain(self.then.expression().into_iter().flat_map(Expression::tables))
    }
}

fn check_changeable(field: &Field) -> Result<(), SettingError> {
    match field {
        Field::Host | Field::App | Field::Pid | Field::Msgid | Field::Msg | Field::Sd(..) | Field::Named(_) => Ok(()),
        Field::Facility | Field::Severity => {
            Err(refusal!("to change the {field:?}, use the action {field:?}(\"name\")"))
        }
        _ => Err(refusal!("a filter cannot change {field:?}; it can change Host, App, Pid, Msgid, Msg and Sd(..)")),
    }
}

/// A format is good if it can read a date and a time of day from what it writes.
fn check_time_format(format: &str) -> Result<(), SettingError> {
    use jiff::fmt::strtime;
    let sample = jiff::Timestamp::constant(1_772_615_702, 123_000_000).to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let read = strtime::format(format, &sample).and_then(|text| strtime::parse(format, text));
    match read {
        Ok(time) if time.month().is_some() && time.day().is_some() && time.hour().is_some() => Ok(()),
        _ => Err(refusal!(
            "{format:?} is no format for a date and time; write one such as \"%Y/%m/%d %H:%M:%S %z\", with no %Z"
        )),
    }
}

serde_checked!(Action);
