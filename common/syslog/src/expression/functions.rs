//! What each function makes of its values.

use jiff::tz::TimeZone;

use super::operand::{Operand, Sort};
use super::stack::Arguments;
use super::{numbers, texts, times, value_pairs};
use crate::extract::JsonReader;
use crate::fields::{Kind, TreeWriter, Value};
use crate::filter_spec::Function;

/// What functions read and change beside their values.
#[derive(Clone, Debug)]
pub(crate) struct Surroundings {
    zone: TimeZone,
    /// When the record was received, in microseconds.
    pub now: i64,
    /// Of a text that a function builds.
    pub limit: usize,
    /// A result has lost something to a limit.
    pub is_cut: bool,
    /// Whether the latest function that can fail did so for this record.
    pub has_failed: bool,
    json: JsonReader,
    tree: TreeWriter,
}

impl Surroundings {
    pub fn new(zone: TimeZone) -> Self {
        let (json, tree) = Default::default();
        Surroundings { zone, now: 0, limit: 0, is_cut: false, has_failed: false, json, tree }
    }

    fn keep_failure<T>(&mut self, result: Option<T>) -> Option<T> {
        self.has_failed = result.is_none();
        result
    }

    fn finish_tree(&mut self, out: &mut Vec<u8>) -> Sort {
        self.is_cut |= self.tree.is_cut();
        copy(self.tree.finish(), out)
    }
}

/// Writes the result's bytes to `out`, unless it is an integer. The caller does those that need more than their values.
pub(crate) fn apply(function: &Function, values: Arguments, around: &mut Surroundings, out: &mut Vec<u8>) -> Sort {
    if let Some(number) = integer(function, values, around) {
        return Sort::Integer(number);
    }
    let ([first, second, third], limit) = ([0, 1, 2].map(|index| values.at(index)), around.limit);
    let text = first.bytes;
    match function {
        Function::Lower => out.extend(text.iter().map(u8::to_ascii_lowercase)),
        Function::Upper => out.extend(text.iter().map(u8::to_ascii_uppercase)),
        Function::TrimStart => out.extend_from_slice(texts::without_first_spaces(text)),
        Function::TrimEnd => out.extend_from_slice(texts::without_last_spaces(text)),
        Function::Substring => out.extend_from_slice(texts::substring(text, second.number(), third.number())),
        Function::Part => out.extend_from_slice(texts::part(text, second, third.number())),
        Function::Replace => texts::replace(text, second.bytes, third.bytes, limit, out),
        Function::Wrap => {
            out.extend_from_slice(second.bytes);
            texts::replace(text, second.bytes, values.get(2).unwrap_or(second).bytes, limit, out);
            out.extend_from_slice(second.bytes);
        }
        Function::Hex => numbers::write_hex(first.whole_number(), out),
        Function::Ipv4Text => numbers::write_ipv4(first.whole_number(), out),
        Function::FormatTime => times::write(first, second.bytes, out),
        Function::ParseJson => return parse_json(text, around, out),
        Function::Member | Function::MemberIgnoringCase => {
            let found = member(first, second, *function == Function::MemberIgnoringCase, out);
            return around.keep_failure(found).unwrap_or(Sort::Text);
        }
        Function::Split => {
            around.tree.begin(Kind::Array);
            let parts = texts::split(text, second.bytes).filter(|_| !second.bytes.is_empty());
            parts.for_each(|part| around.tree.push(b"", Value::text(part)));
            return around.finish_tree(out);
        }
        Function::ValuePairs(pairs) => value_pairs::write(pairs, values, out),
        Function::Append => return append(values, around, out),
        _ => {}
    }
    around.is_cut |= out.len() > limit;
    out.truncate(limit);
    Sort::Text
}

/// None for a function that gives something else.
fn integer(function: &Function, values: Arguments, around: &mut Surroundings) -> Option<i64> {
    let (first, second) = (values.at(0), values.at(1));
    let fold = |step: fn(i64, i64) -> i64| values.after_first().map(Operand::number).fold(first.number(), step);
    let any = |holds: fn(&[u8], &[u8]) -> bool| values.after_first().any(|other| holds(first.bytes, other.bytes));
    let hash = |hash| numbers::hash(hash, first.bytes, second, values.get(2)).unwrap_or(0);
    Some(match function {
        Function::Add => fold(i64::wrapping_add),
        Function::Subtract => fold(i64::wrapping_sub),
        Function::Multiply => fold(i64::wrapping_mul),
        Function::Divide => fold(|one, two| if two == 0 { 0 } else { one.wrapping_div(two) }),
        Function::Remainder => fold(|one, two| one.checked_rem(two).unwrap_or(0)),
        Function::Equals => (first.difference(second) == 0).into(),
        Function::Differs => first.difference(second),
        Function::Less => first.order(second).is_lt().into(),
        Function::AtMost => first.order(second).is_le().into(),
        Function::Greater => first.order(second).is_gt().into(),
        Function::AtLeast => first.order(second).is_ge().into(),
        Function::OneOf => any(|text, other| text == other).into(),
        Function::Contains => any(|text, part| memchr::memmem::find(text, part).is_some()).into(),
        Function::Prefix => any(<[u8]>::starts_with).into(),
        Function::Suffix => any(<[u8]>::ends_with).into(),
        Function::InRange => numbers::is_in_range(first.bytes, second.bytes).unwrap_or(false).into(),
        Function::IsOn => texts::is_on(first).into(),
        Function::Length => first.bytes.len() as i64,
        Function::Ipv4Number => numbers::read_ipv4(first.bytes).map_or(-1, i64::from),
        Function::Hash32 => hash(numbers::fnv),
        Function::Hash64 => hash(numbers::djb),
        Function::ParseTime | Function::ParseLocalTime => {
            let zone = (*function == Function::ParseLocalTime).then_some(&around.zone);
            around.keep_failure(times::read(first.bytes, around.now, zone)).unwrap_or(0)
        }
        Function::IsTime => {
            let is_time = times::is_time(first, values.get(1).map(|format| format.bytes));
            around.keep_failure(is_time.then_some(1)).unwrap_or(0)
        }
        Function::LastError => around.has_failed.into(),
        _ => return None,
    })
}

fn copy(value: Value<'_>, out: &mut Vec<u8>) -> Sort {
    out.extend_from_slice(value.bytes);
    Operand::of(value).sort
}

/// As in rsyslog, whatever follows the value is ignored, and a number or a word is whole only if something does.
fn parse_json(text: &[u8], around: &mut Surroundings, out: &mut Vec<u8>) -> Sort {
    let text = text.trim_ascii_start();
    let digits = text.iter().take_while(|byte| b"0123456789.+-eE".contains(byte)).count();
    let start = if text[..digits].iter().any(u8::is_ascii_digit) { &text[..digits] } else { text };
    let is_whole = |(value, rest): &(Value, &[u8])| match value.kind {
        // That starts a comment, which is not one.
        _ if rest.starts_with(b"/") || text[start.len()..].trim_ascii_start().starts_with(b"/") => false,
        Kind::Null => false,
        Kind::Bool => text.len() > value.bytes.len(),
        Kind::Number => text.len() > digits,
        _ => true,
    };
    let sort = around.json.value(start, &mut around.tree).filter(is_whole).map(|(value, _)| copy(value, out));
    around.is_cut |= sort.is_some() && around.tree.is_cut();
    around.keep_failure(sort).unwrap_or(Sort::Json(Kind::Null))
}

fn member(parent: Operand, key: Operand, ignores_case: bool, out: &mut Vec<u8>) -> Option<Sort> {
    let is_key = |name: &[u8]| if ignores_case { name.eq_ignore_ascii_case(key.bytes) } else { name == key.bytes };
    let mut members = parent.value().members();
    let found = match parent.sort {
        Sort::Json(Kind::Object) if !key.bytes.is_empty() => members.find(|(name, _)| is_key(name))?.1,
        Sort::Json(Kind::Array) => members.nth(key.whole_number()?.try_into().ok()?).map_or(Value::NULL, |it| it.1),
        Sort::Json(Kind::Bool | Kind::Number) => return Some(Sort::Integer(parent.number())),
        Sort::Integer(_) => Value::NULL,
        _ => parent.value(),
    };
    Some(copy(found, out))
}

/// An array with one more value, or an object with a name and a value.
fn append(values: Arguments, around: &mut Surroundings, out: &mut Vec<u8>) -> Sort {
    let old = values.at(0).value();
    let (name, added) = match (old.kind, values.get(2)) {
        (Kind::Array, None) => (&b""[..], values.at(1)),
        (Kind::Object, Some(added)) => (values.at(1).bytes, added),
        _ => return Sort::Text,
    };
    around.tree.begin(old.kind);
    around.tree.repeat_as_rsyslog();
    old.members().chain([(name, added.value())]).for_each(|(name, value)| around.tree.push(name, value));
    around.finish_tree(out)
}
