//! The name of a field, such as `user.name`.

use std::ops::Range;
use std::str::FromStr;

use super::value::{Kind, Member, Value, member_bytes};
use super::{MAX_FIELD_DEPTH, MAX_FIELD_NAME_BYTES};
use crate::setting::{SettingError, format_as, refusal, serde_as_text};

/// Whose a field is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// What formats write as the record's fields.
    Message,
    /// `$name`: it stays with the record, but is written only where a template names it.
    Variable,
    /// `$$name`: likewise, and the next record in the same worker starts with it.
    Global,
}

/// Names with dots between them. A backslash makes the next character plain, and a number is a place in an array.
/// With no name it is the whole of its scope. After a leading `~`, names match as in rsyslog: in any letter case,
/// or after `~=` in their own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FieldPath(Box<Parts>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Parts {
    source: String,
    scope: Scope,
    is_rsyslogs: bool,
    ignores_case: bool,
    /// The names with dots between them, and where each is in that.
    joined: Vec<u8>,
    names: Vec<Range<usize>>,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Message, Self::Variable, Self::Global];
}

impl FieldPath {
    /// rsyslog's path with these names, whatever characters they hold.
    pub fn new<'a>(
        scope: Scope,
        names: impl IntoIterator<Item = &'a str>,
        ignores_case: bool,
    ) -> Result<Self, SettingError> {
        let plain = |(index, letter): (usize, char)| {
            let is_special = matches!(letter, '.' | '\\') || index == 0 && matches!(letter, '$' | '~' | '=');
            is_special.then_some('\\').into_iter().chain([letter])
        };
        let names: Vec<String> = names.into_iter().map(|name| name.char_indices().flat_map(plain).collect()).collect();
        let rules = if ignores_case {
            "~"
        } else if names.is_empty() {
            ""
        } else {
            "~="
        };
        format!("{rules}{}{}", "$".repeat(scope as usize), names.join(".")).parse()
    }

    /// All the fields of the message.
    pub fn all() -> Self {
        "".parse().expect("it has no name to be wrong")
    }

    #[inline]
    pub fn scope(&self) -> Scope {
        self.0.scope
    }

    /// The number of names.
    #[inline]
    pub fn depth(&self) -> usize {
        self.0.names.len()
    }

    /// Such a path finds no name with dots in it, and leads through nothing but objects and arrays.
    #[inline]
    pub fn is_rsyslogs(&self) -> bool {
        self.0.is_rsyslogs
    }

    #[inline]
    pub fn ignores_case(&self) -> bool {
        self.0.ignores_case
    }

    /// Where no nested field has the path, one whose own name is the rest of it, dots and all, will do.
    #[inline]
    pub fn find_in<'a>(&self, root: Value<'a>) -> Option<Value<'a>> {
        match self.depth() {
            0 => Some(root),
            1 => self.member(root, self.name(0)).map(|(_, _, value)| value),
            _ => self.find_from(0, root),
        }
    }

    fn find_from<'a>(&self, level: usize, parent: Value<'a>) -> Option<Value<'a>> {
        self.find_nested(level, parent).or_else(|| Some(self.member_named_as_rest(level, parent)?.2))
    }

    fn find_nested<'a>(&self, level: usize, parent: Value<'a>) -> Option<Value<'a>> {
        let (_, _, child) = self.member(parent, self.name(level))?;
        if level + 1 == self.depth() { Some(child) } else { self.find_from(level + 1, child) }
    }

    /// The member with dots in its name that the rest of the path stands for, if it does.
    pub(super) fn dotted_member<'a>(&self, level: usize, parent: Value<'a>) -> Option<Member<'a>> {
        self.member_named_as_rest(level, parent).filter(|_| self.find_nested(level, parent).is_none())
    }

    pub(super) fn member_named_as_rest<'a>(&self, level: usize, parent: Value<'a>) -> Option<Member<'a>> {
        if level + 1 < self.depth() && !self.is_rsyslogs() { self.member(parent, self.rest(level)) } else { None }
    }

    #[inline]
    pub(super) fn name(&self, level: usize) -> &[u8] {
        &self.0.joined[self.0.names[level].clone()]
    }

    /// The names from this one on, with their dots.
    pub(super) fn rest(&self, level: usize) -> &[u8] {
        &self.0.joined[self.0.names[level].start..]
    }

    #[inline(always)]
    pub(super) fn is_same_name(&self, one: &[u8], other: &[u8]) -> bool {
        // Names are short, and most that differ do so at once, so a loop beats a call.
        let is_same = |(one, other): (&u8, &u8)| one == other || self.ignores_case() && one.eq_ignore_ascii_case(other);
        one.len() == other.len() && one.iter().zip(other).all(is_same)
    }

    #[inline(always)]
    pub(super) fn member<'a>(&self, parent: Value<'a>, name: &[u8]) -> Option<Member<'a>> {
        match parent.kind {
            Kind::Object => parent.find(name.len(), |own| self.is_same_name(own, name)),
            Kind::Array => member_at(parent, name),
            _ => None,
        }
    }
}

#[inline(never)]
fn member_at<'a>(array: Value<'a>, digits: &[u8]) -> Option<Member<'a>> {
    let (place, mut members) = (str::from_utf8(digits).ok()?.parse().ok()?, array.members());
    let start = members.by_ref().take(place).map(|(name, value)| member_bytes(name, value)).sum();
    members.next().map(|(name, value)| (start, name, value))
}

impl FromStr for FieldPath {
    type Err = SettingError;

    fn from_str(source: &str) -> Result<Self, SettingError> {
        let (is_rsyslogs, text) = source.strip_prefix('~').map_or((false, source), |rest| (true, rest));
        let exact = text.strip_prefix('=').filter(|_| is_rsyslogs);
        let (ignores_case, text) = exact.map_or((is_rsyslogs, text), |rest| (false, rest));
        let scopes = [("$$", Scope::Global), ("$", Scope::Variable)];
        let scoped = scopes.into_iter().find_map(|(sign, scope)| Some((scope, text.strip_prefix(sign)?)));
        let (scope, text) = scoped.unwrap_or((Scope::Message, text));
        let (mut joined, mut names, mut start, mut bytes) = (Vec::new(), Vec::new(), 0, text.bytes());
        while let Some(byte) = bytes.next() {
            if byte == b'.' {
                names.push(std::mem::replace(&mut start, joined.len() + 1)..joined.len());
            }
            joined.push(if byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte });
        }
        names.extend((!text.is_empty()).then_some(start..joined.len()));
        if names.iter().any(Range::is_empty) {
            return Err(refusal!("field {source:?} has an empty name; write it as \"action\" or \"user.name\""));
        }
        if names.len() > MAX_FIELD_DEPTH || names.iter().any(|name| name.len() > MAX_FIELD_NAME_BYTES) {
            return Err(refusal!(
                "a field's path may have {MAX_FIELD_DEPTH} names of {MAX_FIELD_NAME_BYTES} bytes each; shorten it"
            ));
        }
        Ok(Self(Box::new(Parts { source: source.to_owned(), scope, is_rsyslogs, ignores_case, joined, names })))
    }
}

impl std::fmt::Debug for FieldPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.source.fmt(f)
    }
}

format_as!(FieldPath: Display => |path| path.0.source);
serde_as_text!(FieldPath, "a field's name in quotes, such as \"user.name\"");
