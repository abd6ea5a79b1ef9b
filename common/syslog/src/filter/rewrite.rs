//! The actions that change one field: set, mark and rewrite.

use super::edit::{Part, longest_allowed, rebuild, settle_length};
use super::finder::Finder;
use crate::field::Field;
use crate::fields::{FieldPath, MAX_FIELDS_BYTES};
use crate::format::number;
use crate::pattern::{Insert, Pattern};
use crate::record::{Name, Record, RecordBuffer, flag};
use crate::scrub::Scrub;
use crate::structured::{escape, unescape};

fn part_of(field: &Field) -> Option<Part> {
    Some(match field {
        Field::Host => Part::Name(Name::Host),
        Field::App => Part::Name(Name::App),
        Field::Pid => Part::Name(Name::Pid),
        Field::Msgid => Part::Name(Name::Msgid),
        Field::Msg => Part::Msg,
        _ => return None,
    })
}

/// Copies `record` into `copy` with `text` as one field.
pub(crate) fn set(record: &Record<'_>, field: &Field, text: &[u8], copy: &mut RecordBuffer) {
    let part = part_of(field);
    rebuild(record, copy, |stretch, out| {
        out.extend_from_slice(if Some(stretch.part) == part { text } else { stretch.text });
    });
    note_change(field, copy);
}

fn note_change(field: &Field, copy: &mut RecordBuffer) {
    if matches!(field, Field::App | Field::Pid) {
        copy.header.set(flag::WRITTEN_TAG, false);
    }
}

/// Copies `record` into `copy` with `[uid 33] ` before its text and returns true, unless it has no credentials.
pub(super) fn mark_uid(record: &Record<'_>, copy: &mut RecordBuffer) -> bool {
    let Some(sender) = record.envelope.sender else { return false };
    rebuild(record, copy, |stretch, out| match stretch.part {
        Part::Msg => {
            out.extend_from_slice(b"[uid ");
            number(sender.uid, out);
            out.extend_from_slice(b"] ");
            // A classic line shows the structured data only while there is no text.
            let data = record.structured_data();
            out.extend_from_slice(if stretch.text.is_empty() { data.as_bytes() } else { stretch.text });
        }
        // These stand before the mark, where a tab or a no-break space would let them pass for words of text.
        Part::Name(Name::App | Name::Pid | Name::Msgid) => {
            out.extend(stretch.text.iter().map(|&byte| if byte.is_ascii_graphic() { byte } else { b'_' }));
        }
        _ => out.extend_from_slice(stretch.text),
    });
    true
}

/// Copies `record` into `copy` with its text scrubbed, and returns whether that changed it.
/// As in rsyslog, the space or BOM before the text is a part of it.
pub(super) fn scrub(
    record: &Record<'_>,
    how: &Scrub,
    random: &mut dyn FnMut() -> u64,
    copy: &mut RecordBuffer,
) -> bool {
    let (old, longest) = (record.led_msg(), longest_allowed(record));
    let start = record.raw.len() - old.len();
    record.raw[..start].clone_into(&mut copy.raw);
    how.write(old, random, &mut copy.raw);
    if copy.raw[start..] == *old {
        return false;
    }
    record.supplied.clone_into(&mut copy.supplied);
    copy.header = *record.header;
    let (old_lead, new) = (&old[..old.len() - record.msg().len()], &copy.raw[start..]);
    let lead = match how {
        Scrub::FirstSpace => old_lead.len() - usize::from(old_lead.starts_with(b" ")),
        _ => old_lead.iter().zip(new).take_while(|(old, new)| old == new).count(),
    };
    (copy.header.msg_lead, copy.header.msg_start) = (lead as u8, ((start + lead) as u32).into());
    settle_length(copy, longest);
    true
}

/// Replaces the matches of a regex in one field.
#[derive(Clone, Debug)]
pub(super) struct Rewrite {
    field: Field,
    replacer: Replacer,
    unescaped: Vec<u8>,
    replaced: Vec<u8>,
}

#[derive(Clone, Debug)]
struct Replacer {
    finder: Finder,
    inserts: Vec<Insert>,
}

impl Rewrite {
    pub fn new(field: &Field, pattern: &Pattern, with: &str) -> Self {
        let inserts = pattern.inserts(with).unwrap_or_else(|_| vec![Insert::Text(with.to_owned())]);
        let has_groups = inserts.iter().any(|insert| matches!(insert, Insert::Group(_)));
        let replacer = Replacer { finder: Finder::new(pattern, has_groups), inserts };
        Self { field: field.clone(), replacer, unescaped: Vec::new(), replaced: Vec::new() }
    }

    /// The new text of a named field in which something matches.
    pub fn of_named(&mut self, record: &Record<'_>) -> Option<(&FieldPath, &[u8])> {
        let Field::Named(path) = &self.field else { return None };
        let old =
            record.field(path).filter(|old| !old.kind.has_members() && self.replacer.finder.is_match(old.bytes))?;
        self.replaced.clear();
        self.replacer.replace(old.bytes, MAX_FIELDS_BYTES, &mut self.replaced);
        Some((path, &self.replaced))
    }

    /// Fills `copy` and returns true, unless nothing in the message matches.
    pub fn apply(&mut self, record: &Record<'_>, copy: &mut RecordBuffer) -> bool {
        let Self { field, replacer, unescaped, replaced } = self;
        let longest = longest_allowed(record);
        let Field::Sd(id, param) = field else {
            let matches = part_of(field).is_some() && replacer.finder.is_match(record.value(field, unescaped));
            if matches {
                rebuild(record, copy, |stretch, out| match Some(stretch.part) == part_of(field) {
                    true => replacer.replace(stretch.text, longest, out),
                    false => out.extend_from_slice(stretch.text),
                });
                note_change(field, copy);
            }
            return matches;
        };
        let data_start = record.sd_range().start;
        let mut values = record.structured_data().values(id, param).map(|value| data_start + value.start).peekable();
        if values.peek().is_none() {
            return false;
        }
        rebuild(record, copy, |stretch, out| {
            if stretch.part != Part::DataValue || values.next_if(|start| stretch.start == Some(*start)).is_none() {
                return out.extend_from_slice(stretch.text);
            }
            unescaped.clear();
            replaced.clear();
            unescape(stretch.text, unescaped);
            replacer.replace(unescaped, longest.saturating_sub(out.len()), replaced);
            escape(replaced, out);
        });
        true
    }
}

impl Replacer {
    /// Stops early once `out` is past `longest`, where the message is cut anyway.
    fn replace(&mut self, text: &[u8], longest: usize, out: &mut Vec<u8>) {
        let mut done = 0;
        self.finder.each(text, |groups| {
            let found = groups.get(0);
            out.extend_from_slice(&text[done..found.start]);
            done = found.end;
            for insert in &self.inserts {
                out.extend_from_slice(match insert {
                    Insert::Text(fixed) => fixed.as_bytes(),
                    Insert::Group(group) => &text[groups.get(*group)],
                });
            }
            out.len() <= longest
        });
        if out.len() <= longest {
            out.extend_from_slice(&text[done..]);
        }
    }
}
