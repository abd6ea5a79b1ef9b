//! Changed copies of a record's fields. The new value may be a part of the old ones.

use super::path::{FieldPath, Scope};
use super::value::{HEADER_BYTES, Kind, Value, begin_member, end_member, member_bytes, push_member};
use super::{Fields, MAX_FIELD_DEPTH, MAX_FIELDS_BYTES, MAX_RECORD_FIELDS};

/// Why there is no copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Refusal {
    PastLimit,
    /// Only an object can be a whole scope, and an rsyslog path does not lead through any other value.
    NoObject,
}

impl Fields<'_> {
    /// Fills `copy` with these fields, and `value` at `path`. A value that is in the way becomes an object.
    pub(crate) fn set(self, path: &FieldPath, value: Value<'_>, copy: &mut Vec<u8>) -> Result<(), Refusal> {
        if path.depth() == 0 && value.kind != Kind::Object {
            return Err(Refusal::NoObject);
        }
        check_depth(path, value)?;
        self.replace(path, value.kind, copy, |_, out| out.extend_from_slice(value.bytes))?;
        Fields(copy).check_size()
    }

    /// Likewise, but where both are objects, the old members stay. One with the name of a new member does so too,
    /// unless `replaces`. Returns false if members were left out for a limit.
    pub(crate) fn merge(
        self,
        path: &FieldPath,
        value: Value<'_>,
        replaces: bool,
        copy: &mut Vec<u8>,
    ) -> Result<bool, Refusal> {
        if value.kind != Kind::Object {
            return self.set(path, value, copy).map(|()| true);
        }
        check_depth(path, value)?;
        let mut merge = |most: usize| {
            let new = || value.members().take(most);
            self.replace(path, Kind::Object, copy, |old, out| {
                let Some(old) = old.filter(|old| old.kind == Kind::Object && !old.bytes.is_empty()) else {
                    let length = if most == usize::MAX { value.bytes.len() } else { total_bytes(new()) };
                    return out.extend_from_slice(&value.bytes[..length]);
                };
                for (name, value) in old.members() {
                    let newer = new().find(|(other, _)| replaces && path.is_same_name(name, other));
                    push_member(name, newer.map_or(value, |(_, value)| value), out);
                }
                let added = new().filter(|(name, _)| path.member(old, name).is_none());
                added.for_each(|(name, value)| push_member(name, value, out));
            })?;
            Fields(copy).check_size()
        };
        match merge(usize::MAX) {
            Err(Refusal::PastLimit) => merge(self.room_for(path, value)).map(|()| false),
            other => other.map(|()| true),
        }
    }

    /// Fills `copy` and returns true, unless there is nothing to remove. With `user` goes a field named `user.name`.
    pub(crate) fn remove(self, path: &FieldPath, copy: &mut Vec<u8>) -> bool {
        let Some(root) = self.stored_scope(path.scope()) else { return false };
        if path.depth() > 0 {
            self.with_scope(path.scope(), copy, |_, out| copy_without(path, 0, root, out));
        } else {
            copy.clear();
            copy.push(self.flags());
            self.push_other_scopes(path.scope(), copy);
        }
        copy.len() < self.0.len()
    }

    /// Fills `copy` with these fields, where `write` appends the members of one scope in the place of its old ones.
    #[inline]
    pub(crate) fn with_scope<T>(
        self,
        scope: Scope,
        copy: &mut Vec<u8>,
        write: impl FnOnce(Value<'_>, &mut Vec<u8>) -> T,
    ) -> T {
        copy.clear();
        copy.push(self.flags());
        let start = begin_member(&[scope as u8], Kind::Object, copy);
        let result = write(self.scope(scope).unwrap_or(Value::EMPTY_OBJECT), copy);
        end_member(start, copy);
        self.push_other_scopes(scope, copy);
        result
    }

    #[inline]
    fn push_other_scopes(self, scope: Scope, copy: &mut Vec<u8>) {
        let others = self.scopes().members().filter(|(name, _)| *name != [scope as u8]);
        others.for_each(|(name, object)| push_member(name, object, copy));
    }

    /// `write` is given the old value, and appends the bytes of the new one.
    #[inline]
    fn replace(
        self,
        path: &FieldPath,
        kind: Kind,
        copy: &mut Vec<u8>,
        write: impl FnOnce(Option<Value<'_>>, &mut Vec<u8>),
    ) -> Result<(), Refusal> {
        self.with_scope(path.scope(), copy, |root, out| copy_with(path, 0, Some(root), kind, out, write))
    }

    #[inline]
    pub(crate) fn check_size(self) -> Result<(), Refusal> {
        let count = || self.scopes().members().map(|(_, object)| object.count()).sum::<usize>();
        let fits = self.0.len() <= MAX_RECORD_FIELDS * HEADER_BYTES
            || self.0.len() <= MAX_FIELDS_BYTES && count() <= MAX_RECORD_FIELDS;
        if fits { Ok(()) } else { Err(Refusal::PastLimit) }
    }

    /// How many of an object's first members are sure to fit.
    #[cold]
    fn room_for(self, path: &FieldPath, object: Value<'_>) -> usize {
        let way: usize = (0..path.depth()).map(|level| HEADER_BYTES + path.name(level).len()).sum();
        let (mut bytes, mut count) = (self.0.len() + way + HEADER_BYTES + 2, self.scopes().count() + path.depth());
        let fits = |&(name, value): &(&[u8], Value<'_>)| {
            (bytes, count) = (bytes + member_bytes(name, value), count + 1 + value.count());
            bytes <= MAX_FIELDS_BYTES && count <= MAX_RECORD_FIELDS
        };
        object.members().take_while(fits).count()
    }
}

fn total_bytes<'a>(members: impl Iterator<Item = (&'a [u8], Value<'a>)>) -> usize {
    members.map(|(name, value)| member_bytes(name, value)).sum()
}

/// No value is too deep to be a whole scope.
#[inline]
fn check_depth(path: &FieldPath, value: Value<'_>) -> Result<(), Refusal> {
    if path.depth() == 0 || path.depth() + value.depth() <= MAX_FIELD_DEPTH { Ok(()) } else { Err(Refusal::PastLimit) }
}

/// Appends the new bytes of `old`, which is what the path's first `level` names lead to.
fn copy_with(
    path: &FieldPath,
    level: usize,
    old: Option<Value<'_>>,
    kind: Kind,
    out: &mut Vec<u8>,
    write: impl FnOnce(Option<Value<'_>>, &mut Vec<u8>),
) -> Result<(), Refusal> {
    if level == path.depth() {
        write(old, out);
        return Ok(());
    }
    let parent = old.unwrap_or(Value::EMPTY_OBJECT);
    let (level, found) = match path.dotted_member(level, parent) {
        Some(found) => (path.depth() - 1, Some(found)),
        None => (level, path.member(parent, path.name(level))),
    };
    let (before, name, mut child, after) = match found {
        Some((at, own, child)) => {
            (&parent.bytes[..at], own, Some(child), &parent.bytes[at + member_bytes(own, child)..])
        }
        None => (parent.bytes, path.name(level), None, &[][..]),
    };
    let mut own_kind = kind;
    if level + 1 < path.depth() {
        let leads_on =
            |child: &mut Value| child.kind == Kind::Object || path.member(*child, path.name(level + 1)).is_some();
        if child.take_if(|child| !leads_on(child)).is_some_and(|child| child.kind != Kind::Null) && path.is_rsyslogs() {
            return Err(Refusal::NoObject);
        }
        own_kind = child.map_or(Kind::Object, |child| child.kind);
    }
    // A field with dots in its name must not stay beside the nested one that it could pass for.
    let twin = path.member_named_as_rest(level, parent).map(|(_, twin, _)| twin);
    let keep = |bytes, out: &mut Vec<u8>| match twin {
        None => out.extend_from_slice(bytes),
        Some(twin) => {
            let others = Value { kind: Kind::Object, bytes }.members().filter(|(name, _)| *name != twin);
            others.for_each(|(name, value)| push_member(name, value, out));
        }
    };
    keep(before, out);
    let start = begin_member(name, own_kind, out);
    copy_with(path, level + 1, child, kind, out, write)?;
    end_member(start, out);
    keep(after, out);
    Ok(())
}

fn copy_without(path: &FieldPath, level: usize, parent: Value<'_>, out: &mut Vec<u8>) {
    let (on_path, mut at) = (path.member(parent, path.name(level)).map(|(at, ..)| at), 0);
    for (name, value) in parent.members() {
        let is_on_path = on_path == Some(at);
        at += member_bytes(name, value);
        let is_dotted = !path.is_rsyslogs() && matches!(name.strip_prefix(path.rest(level)), Some([] | [b'.', ..]));
        if is_dotted || is_on_path && level + 1 == path.depth() {
            continue;
        } else if is_on_path && value.kind.has_members() {
            let start = begin_member(name, value.kind, out);
            copy_without(path, level + 1, value, out);
            end_member(start, out);
        } else {
            push_member(name, value, out);
        }
    }
}
