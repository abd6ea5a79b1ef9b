//! Rewrite rules.

use ringlog_syslog::{Action, Condition, Expression, Field, Filter, Severity};

use super::filters::store_groups;
use super::macros::{self, MATCH, TAGS};
use super::options::Options;
use super::patterns::{self, Matcher, escape};
use super::templates::{exactly, literal};
use super::tokens::Token;
use super::{Compiler, always, fixed, only_if};
use crate::dialect::guard::{ALWAYS, not};
use crate::dialect::lists::single_action;
use crate::error::{Error, Result};

const KNOWN: &str = "set unset subst rename set-tag clear-tag set-severity set-facility credit-card-mask";

impl<'a> Compiler<'a> {
    pub fn rewrite(&mut self, call: &Options<'a>) -> Result<Vec<Filter>> {
        let when = call.get("condition").map(|it| self.test(it.values, &it.token.origin)).transpose()?;
        let mut filters = std::mem::take(&mut self.before);
        let action = self.action(call)?;
        action.check().map_err(|error| call.origin.blame(error))?;
        self.before.push(always(action));
        let steps = std::mem::take(&mut self.before);
        match when {
            Some(when) => filters.push(only_if(when, single_action(steps, self.translation)?)),
            None => filters.extend(steps),
        }
        call.finish(patterns::TUNING, self.translation).map(|()| filters)
    }

    fn action(&mut self, call: &Options<'a>) -> Result<Action> {
        let target = || call.get("value").map_or(Ok(Field::Msg), |name| changeable(name.value()?));
        let style = self.style(Some(call), false)?;
        Ok(match call.name.as_str() {
            "set" => {
                let [text] = call.required("\"TEXT\", value(\"NAME\")")?;
                set(target()?, self.expression(&text.text, &style, &text.origin)?)
            }
            "unset" => call.no_values().and(target()).map(unset)?,
            "subst" => self.substitution(call, target()?)?,
            "rename" => match call.required("\"OLD\" \"NEW\"")?.map(changeable) {
                [Ok(old), Ok(new)] => {
                    let steps = [set(new, Expression::Field(old.clone())), unset(old.clone())];
                    Action::Do(vec![only_if(Condition::Exists(old), Action::Do(steps.map(always).into()))])
                }
                [Err(error), _] | [_, Err(error)] => return Err(error),
            },
            "set-tag" => Action::Do(vec![self.add_tag(plain(call.required::<1>("\"TAG\"")?[0])?)?]),
            "clear-tag" => {
                let pattern = format!("(^|,){},", escape(plain(call.required::<1>("\"TAG\"")?[0])?));
                Action::Rewrite(
                    Field::Named(fixed(TAGS)),
                    pattern.parse().map_err(|it| call.origin.blame(it))?,
                    "$1".into(),
                )
            }
            "set-severity" => match call.required("\"err\"")? {
                [text] if let Ok(severity) = text.text.parse::<Severity>() => Action::Severity(severity),
                [template] => Action::SeverityFrom(self.field_of(template)?),
            },
            "set-facility" => {
                let [name] = call.required("\"local0\"")?;
                let facility = macros::facility(plain(name)?).or(name
                    .text
                    .parse()
                    .ok()
                    .and_then(ringlog_syslog::Facility::from_code));
                Action::Facility(facility.ok_or_else(|| name.unexpected("name a facility"))?)
            }
            "credit-card-mask" => {
                let difference =
                    "all but the last four digits are hidden, in the whole record, where the check digit fits";
                self.translation.note(call.origin, difference);
                target().map(|_| Action::MaskCards)?
            }
            _ => return Err(call.unsupported("rewrite rule", KNOWN)),
        })
    }

    pub fn add_tag(&mut self, tag: &str) -> Result<Filter> {
        let longer = format!("{{.{TAGS}}}{},", literal(tag)).parse()?;
        Ok(only_if(not(self.has_tag(tag)), Action::Put(fixed(TAGS), longer)))
    }

    fn substitution(&mut self, call: &Options<'a>, field: Field) -> Result<Action> {
        let [pattern, with] = call.required("\"REGEX\", \"TEXT\", value(\"NAME\")")?;
        let (matcher, is_global) = (Matcher::new(pattern, call)?, call.has_flag("global"));
        let stores = call.has_flag("store-matches");
        if let Some(with) = with_groups_only(&with.text, &matcher)
            .filter(|_| self.script.version >= (3, 5) || !with.text.contains('\\'))
        {
            if stores {
                self.before.push(only_if(
                    matcher.condition(field.clone())?,
                    Action::Do(store_groups(&matcher, field.clone(), Some(""))?),
                ));
            }
            return Ok(match is_global {
                true => Action::Rewrite(field, matcher.pattern()?, with),
                false => Action::Rewrite(field, matcher.once()?, format!("{with}${{{}}}", matcher.groups + 1)),
            });
        }
        if is_global {
            let fault = "with the flag `global`, the replacement can hold no macro but the groups of the pattern";
            return Err(with.origin.refuse(fault, "remove the flag or the macro"));
        }
        let (outer, style) = (std::mem::take(&mut self.before), self.style(Some(call), false)?);
        self.before = store_groups(&matcher, field.clone(), Some(""))?;
        let text = format!("{{.{MATCH}.before}}{}{{.{MATCH}.after}}", self.template(&with.text, &style, &with.origin)?);
        let text = exactly(&text).map_err(|error| with.origin.blame(error))?;
        self.before.push(always(set(field.clone(), Expression::Template(text))));
        let steps = std::mem::replace(&mut self.before, outer);
        Ok(Action::Do(vec![only_if(matcher.condition(field).unwrap_or(ALWAYS), Action::Do(steps))]))
    }
}

/// The same replacement for `Rewrite`, if it has no other macros than the pattern's groups.
fn with_groups_only(text: &str, matcher: &Matcher) -> Option<String> {
    let mut parts = text.split("$$").map(|part| {
        let mut pieces = part.split('$');
        let mut whole = pieces.next()?.to_owned();
        for piece in pieces {
            let length = piece.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(piece.len());
            let (name, rest) = piece.strip_prefix('{').map_or(Some(piece.split_at(length)), |it| it.split_once('}'))?;
            let number = matcher.names.iter().find(|(known, _)| known == name).map(|(_, number)| *number);
            whole += &format!("${{{}}}{rest}", number.or(name.parse().ok()).filter(|it| *it <= matcher.groups)?);
        }
        Some(whole)
    });
    parts
        .try_fold(None, |all: Option<String>, part| Some(Some(all.map_or(String::new(), |all| all + "$$") + &part?)))?
}

fn plain(token: &Token) -> Result<&str> {
    if token.text.contains(['$', ',']) {
        Err(token.unexpected("write a plain name, with no macro"))
    } else {
        Ok(&token.text)
    }
}

pub(super) fn changeable(name: &Token) -> Result<Field> {
    own_or_named(name.text.trim_start_matches('$')).map_err(|error| name.origin.blame(error))
}

pub(super) fn own_or_named(name: &str) -> Result<Field> {
    let style = super::templates::Style { zone: String::new(), fraction_digits: 0, stamp: "DATE", escapes: false };
    match macros::named(name)? {
        field @ (Field::Host | Field::App | Field::Pid | Field::Msgid | Field::Msg) => Ok(field),
        field @ Field::Named(_) if macros::worked_out(name, &style).is_none() => Ok(field),
        _ => Err(Error::new(format!("`{name}` cannot be changed"))
            .hint("use HOST, PROGRAM, PID, MSGID, MESSAGE or a name of your own")),
    }
}

pub(super) fn set(field: Field, value: Expression) -> Action {
    match (field, value) {
        (Field::Named(path), value) => Action::Assign(path, value),
        (field, Expression::Text(text)) => Action::Set(field, text),
        (field, value) => {
            // `SetFrom` does nothing with an empty text.
            let (variable, empty) = (Field::Named(fixed("$new")), String::new());
            let choices = vec![
                only_if(Condition::Equals(variable.clone(), empty.clone()), Action::Set(field.clone(), empty)),
                always(Action::SetFrom(field, fixed(&format!("{{{}}}", variable.placeholder())))),
            ];
            Action::Do(
                [Action::Assign(fixed("$new"), value), Action::First(choices), Action::Remove(fixed("$new"))]
                    .map(always)
                    .into(),
            )
        }
    }
}

fn unset(field: Field) -> Action {
    if let Field::Named(path) = field { Action::Remove(path) } else { Action::Set(field, String::new()) }
}
