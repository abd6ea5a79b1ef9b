//! The actions that change a record, compiled.

use super::context::{Context, random};
use super::convert::{convert, read_severity, read_time};
use super::draft::Changes;
use super::evaluate::Evaluator;
use super::finder::Finder;
use super::redact::Redact;
use super::reread::Reread;
use super::rewrite::{Rewrite, mark_uid, scrub, set};
use super::secret::{MARKER, Secret};
use crate::extract::Extractor;
use crate::field::Field;
use crate::fields::{FieldPath, Fields, Kind, Refusal, Value};
use crate::filter_spec::{Action, Outcome};
use crate::priority::Priority;
use crate::record::{Record, flag};
use crate::table::{TableId, Tables};

/// An action, and what it needs beside its own arguments.
#[derive(Clone, Debug)]
pub(super) enum Effect {
    Plain(Action),
    Rewrite(Rewrite),
    Reread(Box<Reread>),
    Redact(Redact),
    RedactField(FieldPath, Redact),
    Parse { from: Field, extractor: Extractor, into: FieldPath, way: Way },
    Lookup { table: Option<TableId>, key: Field, into: FieldPath },
    Assign { path: FieldPath, value: Evaluator, way: Way },
}

/// How a value meets the one that a field has.
#[derive(Clone, Debug)]
pub(super) enum Way {
    Replace,
    Merge,
    /// Like `Merge`, but the old members stay as they are.
    Add,
    /// With the path of the field's whole scope.
    Update(FieldPath),
}

impl Way {
    fn update(path: &FieldPath) -> Self {
        Self::Update(FieldPath::new(path.scope(), [], path.ignores_case()).expect("it has no name to be wrong"))
    }
}

/// Why an effect was not made in full.
type Made = Result<(), Outcome>;

impl Effect {
    pub fn new(action: &Action, tables: &Tables) -> Self {
        let parse = |from, syntax, into, way| Self::Parse { from, extractor: Extractor::new(syntax), into, way };
        let assign = |path: &FieldPath, value, way| Self::Assign {
            path: path.clone(),
            value: Evaluator::new(value, tables),
            way,
        };
        match action {
            Action::Rewrite(field, pattern, with) => Self::Rewrite(Rewrite::new(field, pattern, with)),
            Action::Reread(from, header) => Self::Reread(Box::new(Reread::new(from, header))),
            Action::Redact(pattern) => {
                Self::Redact(Redact::new(Secret::Matches(Box::new(Finder::new(pattern, false)))))
            }
            Action::MaskCards => Self::Redact(Redact::new(Secret::Cards)),
            Action::RedactField(path) => Self::RedactField(path.clone(), Redact::new(Secret::Values(Vec::new()))),
            Action::Parse(syntax) => parse(syntax.source(), syntax, FieldPath::all(), Way::Add),
            Action::ParseField { from, with, into, replace } => {
                let way = match (replace, into.is_rsyslogs()) {
                    (false, _) => Way::Add,
                    (true, false) => Way::Merge,
                    (true, true) => Way::update(into),
                };
                parse(from.clone(), with, into.clone(), way)
            }
            Action::Lookup { table, key, into } => {
                Self::Lookup { table: tables.find(table), key: key.clone(), into: into.clone() }
            }
            Action::Assign(path, value) => assign(path, value, Way::Replace),
            Action::Update(path, value) => assign(path, value, Way::update(path)),
            other => Self::Plain(other.clone()),
        }
    }

    /// Puts what changes of `record` into `next`, which is empty.
    #[inline]
    pub fn apply(&mut self, record: &Record<'_>, context: &mut Context, next: &mut Changes) -> Made {
        match self {
            Self::Plain(action) => apply_plain(action, record, context, next),
            Self::Rewrite(rewrite) => {
                next.has_message = rewrite.apply(record, &mut next.message);
                rewrite.of_named(record).map_or(Ok(()), |(path, text)| next.overwrite(record, path, Value::text(text)))
            }
            Self::Reread(reread) => {
                reread.apply(record, &context.filler.zone.zone, &mut context.value, &mut next.message);
                next.has_message = true;
                Ok(())
            }
            Self::Redact(redact) => whole_if(redact.apply(record, &mut context.tree, next)),
            Self::RedactField(path, redact) => {
                let Some(value) = record.field(path) else { return Ok(()) };
                redact.hide_value(value, record, next);
                next.overwrite(record, path, Value::text(MARKER))
            }
            Self::Parse { from, extractor, into, way } => {
                let Context { value, tree, .. } = context;
                let is_parsed = match from {
                    Field::Msg => extractor.extract_message(record, tree),
                    _ => extractor.extract(record.value(from, value), tree),
                };
                let mut made = Err(Outcome::Failed);
                if is_parsed || extractor.keeps_failures() {
                    made = next.assign(record, into, tree.finish(), way).and(whole_if(!tree.is_cut()));
                }
                if let Some(verdict) = extractor.verdict(is_parsed && made != Err(Outcome::Failed)) {
                    next.set_flag(record, Fields::PARSED, verdict);
                }
                made.and(if is_parsed { Ok(()) } else { Err(Outcome::Failed) })
            }
            Self::Lookup { table, key, into } => {
                let Context { tables, value, other, .. } = context;
                let found = table.and_then(|table| tables.get(table, record.value(key, value)));
                // Whatever a sender has put in that place goes, so that it cannot pass for the table's answer.
                let rest = if record.fields.remove(into, other) { Fields(other) } else { record.fields };
                let made =
                    found.map_or(Err(Outcome::Failed), |row| next.set(&Record { fields: rest, ..*record }, into, row));
                if made.is_err() && rest != record.fields {
                    rest.0.clone_into(&mut next.fields);
                    next.has_fields = true;
                }
                made.or_else(|outcome| {
                    if found.is_some() || record.typed_value(key, value).is_some() { Err(outcome) } else { Ok(()) }
                })
            }
            Self::Assign { path, value, way } => {
                let (value, is_whole) = value.value(record, context);
                next.assign(record, path, value, way).and(whole_if(is_whole))
            }
        }
    }
}

/// An action on a field that the record lacks does nothing.
fn apply_plain(action: &Action, record: &Record<'_>, context: &mut Context, next: &mut Changes) -> Made {
    let Context { filler, value: text, seed, .. } = context;
    let old = record.priority();
    let set_priority = |priority, next: &mut Changes| {
        next.message.copy_from(record);
        next.message.header.set_priority(priority);
    };
    text.clear();
    match action {
        Action::MarkUid if mark_uid(record, &mut next.message) => {}
        Action::Scrub(how) if scrub(record, how, &mut || random(seed), &mut next.message) => {}
        Action::Set(field, text) => set(record, field, text.as_bytes(), &mut next.message),
        Action::SetFrom(field, template) => {
            filler.write_text(template, record, text);
            if text.is_empty() {
                return Ok(());
            } else if *field != Field::Msg {
                // A space in a name would let the rest of it pass for the next part of the header.
                text.iter_mut().filter(|byte| !byte.is_ascii_graphic()).for_each(|byte| *byte = b'_');
            }
            set(record, field, text, &mut next.message);
        }
        Action::Facility(facility) => set_priority(Priority { facility: *facility, ..old }, next),
        Action::Severity(severity) => set_priority(Priority { severity: *severity, ..old }, next),
        Action::SeverityFrom(field) if let Some(value) = record.typed_value(field, text) => {
            set_priority(Priority { severity: read_severity(value.bytes).ok_or(Outcome::Failed)?, ..old }, next);
        }
        Action::TimeFrom(field) | Action::ParseTime(field, _) if let Some(value) = record.typed_value(field, text) => {
            let format = if let Action::ParseTime(_, format) = action { Some(format.as_str()) } else { None };
            let time = read_time(value.bytes, format, record.time()).ok_or(Outcome::Failed)?;
            next.message.copy_from(record);
            next.message.header.set_time(time);
            next.message.header.set(flag::PLAIN_TIME, false);
        }
        _ => return change_fields(action, record, context, next),
    }
    next.has_message = true;
    Ok(())
}

fn change_fields(action: &Action, record: &Record<'_>, context: &mut Context, next: &mut Changes) -> Made {
    let Context { filler, value: text, .. } = context;
    match action {
        Action::Put(path, template) => {
            filler.write_text(template, record, text);
            next.overwrite(record, path, Value::text(text))
        }
        Action::Convert(path, to) if let Some(value) = record.field(path) => {
            let converted = convert(value, *to, text).ok_or(Outcome::Failed)?;
            next.set(record, path, converted)
        }
        Action::Rename(from, to) if let Some(value) = record.field(from) => {
            record.fields.remove(from, text);
            next.set(&Record { fields: Fields(text), ..*record }, to, value)
        }
        // To rsyslog a null is not there.
        Action::Remove(path) if path.is_rsyslogs() && record.field(path) == Some(Value::NULL) => Ok(()),
        Action::Remove(path) => {
            next.has_fields = record.fields.remove(path, &mut next.fields);
            Ok(())
        }
        _ => Ok(()),
    }
}

impl Changes {
    /// The old value goes even if the new one does not fit, so that a sender's cannot pass for it.
    fn overwrite(&mut self, record: &Record<'_>, path: &FieldPath, value: Value<'_>) -> Made {
        self.set(record, path, value).inspect_err(|_| self.has_fields = record.fields.remove(path, &mut self.fields))
    }

    pub fn set(&mut self, record: &Record<'_>, path: &FieldPath, value: Value<'_>) -> Made {
        record.fields.set(path, value, &mut self.fields)?;
        self.has_fields = true;
        Ok(())
    }

    #[inline]
    fn assign(&mut self, record: &Record<'_>, path: &FieldPath, value: Value<'_>, way: &Way) -> Made {
        let old = || record.field(path).map(|old| old.kind).filter(|kind| *kind != Kind::Null);
        match (way, value.kind) {
            (_, Kind::Null) => Err(Outcome::Failed),
            (Way::Merge | Way::Add, _) => self.merge(record, path, value, matches!(way, Way::Merge)),
            (Way::Update(scope), Kind::Object) if old().is_some() => self.merge(record, scope, value, true),
            (Way::Update(_), _) if old() == Some(Kind::Object) => Err(Outcome::Failed),
            _ => self.set(record, path, value),
        }
    }

    #[inline]
    fn merge(&mut self, record: &Record<'_>, path: &FieldPath, value: Value<'_>, replaces: bool) -> Made {
        let is_whole = record.fields.merge(path, value, replaces, &mut self.fields)?;
        self.has_fields = true;
        whole_if(is_whole)
    }
}

fn whole_if(is_whole: bool) -> Made {
    if is_whole { Ok(()) } else { Err(Outcome::Limited) }
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        if refusal == Refusal::PastLimit { Self::Limited } else { Self::Failed }
    }
}
