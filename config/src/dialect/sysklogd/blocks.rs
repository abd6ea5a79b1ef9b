//! Program, host and property blocks. The latest header of each kind governs the rules after it.

use ringlog_syslog::{Condition, Field, Selector};

use crate::dialect::guard::{Guard, any, not, one_of};
use crate::dialect::{PropertyFilter, Scanner, Translation};
use crate::error::{Result, suggest};

const PROPERTIES: [(&str, Field); 8] = [
    ("msg", Field::Msg),
    ("msgid", Field::Msgid),
    ("sd", Field::StructuredData),
    ("data", Field::StructuredData),
    ("programname", Field::App),
    ("propertyname", Field::App),
    ("hostname", Field::Host),
    ("source", Field::Host),
];

#[derive(Default)]
pub(super) struct Blocks {
    program: Option<Condition>,
    host: Option<Condition>,
    property: Option<Condition>,
}

impl Blocks {
    pub fn guard(&self, select: Selector) -> Guard {
        let conditions = [&self.host, &self.program, &self.property].into_iter().flatten();
        conditions.fold(Guard::selecting(select), |guard, condition| guard.and(condition))
    }

    /// False, with nothing taken, if the line is no header. A header may have a `#` before it.
    pub fn read_header(&mut self, scanner: &mut Scanner, translation: &mut Translation) -> Result<bool> {
        let mut ahead = scanner.clone();
        let looks_like_comment = ahead.take("#");
        let Some(kind @ ('!' | '+' | '-' | ':')) = ahead.take_letter() else { return Ok(false) };
        if ahead.rest().strip_prefix(kind).is_some_and(|rest| kind != '-' && rest.starts_with(char::is_alphanumeric)) {
            let note =
                format!("`{kind}{kind}` is read as in sysklogd 2.7, where it starts no block that stops a message");
            translation.note(&ahead.since(scanner.at), note);
        }
        ahead.skip_spaces();
        match kind {
            ':' => self.property = property(&mut ahead, looks_like_comment)?,
            '!' => {
                let is_negated = !ahead.take("+") && ahead.take("-");
                self.program = names(&mut ahead).map(|names| negated_if(is_negated, one_of(Field::App, names)));
            }
            _ => {
                let names = names(&mut ahead);
                let is_decoration = names.iter().flatten().all(|name| name.trim_matches(['-', '+']).is_empty());
                if looks_like_comment && is_decoration && self.host.is_some() {
                    let note = "to sysklogd this line is no comment: it ends the host block above it";
                    translation.note(&ahead.since(scanner.at), note);
                }
                self.host = names
                    .filter(|_| !(is_decoration && kind == '-'))
                    .map(|names| negated_if(kind == '-', hosts(names)));
            }
        }
        *scanner = ahead;
        Ok(true)
    }
}

fn negated_if(is_negated: bool, condition: Condition) -> Condition {
    if is_negated { not(condition) } else { condition }
}

/// None for `*`, which ends the block.
fn names(scanner: &mut Scanner) -> Option<Vec<String>> {
    let mut list = scanner.word();
    while list.ends_with(',') && !scanner.is_at_line_end() {
        list += &scanner.word();
    }
    let names: Vec<String> = list.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect();
    (!names.is_empty() && !list.starts_with('*')).then_some(names)
}

/// `@` is this machine, which is told by the way that a message came, since its host is only a claim.
fn hosts(names: Vec<String>) -> Condition {
    let (local, named): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| name == "@");
    let local = (!local.is_empty()).then(|| Condition::Equals(Field::Local, "true".to_owned()));
    let named = (!named.is_empty()).then(|| Condition::IgnoreCase(Box::new(one_of(Field::Host, named))));
    any(local.into_iter().chain(named))
}

fn property(scanner: &mut Scanner, looks_like_comment: bool) -> Result<Option<Condition>> {
    if scanner.take("*") || scanner.is_at_line_end() {
        return Ok(None);
    }
    let filter = PropertyFilter::read(scanner).map_err(|error| match looks_like_comment {
        true => error.hint("to sysklogd `#:` starts a property filter; put a space after the `#` for a comment"),
        false => error,
    })?;
    let Some((_, field)) = PROPERTIES.iter().find(|(name, _)| *name == filter.property) else {
        let hint = suggest(&filter.property, PROPERTIES.iter().map(|(name, _)| *name));
        return Err(filter.origin.refuse(format!("unknown property `{}`", filter.property), hint));
    };
    if !scanner.is_at_line_end() {
        let hint = "put the rule on the next line; if this is an rsyslog config, use `--dialect rsyslog`";
        return Err(scanner.here().refuse("in sysklogd a property filter has a line of its own", hint));
    }
    // Only a quote and a backslash are escaped, so a regex keeps its own escapes.
    let value = filter.value.split("\\\\").map(|part| part.replace("\\\"", "\"")).collect::<Vec<_>>().join("\\");
    filter.condition(field.clone(), value).map(Some)
}
