//! Filter expressions.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use ringlog_syslog::{
    Action, AddressRange, Condition, Expression, Facility, Field, FieldPath, Filter, Function, Severity, Syntax,
};

use super::macros::{MATCH, SOURCE, TAGS, facility, named};
use super::options::{self, Options};
use super::patterns::{self, Matcher};
use super::tokens::{Kind, Token};
use super::{Compiler, always, fixed, only_if};
use crate::dialect::guard::{all, any, not, one_of, select_where, size};
use crate::error::{Error, Origin, Result};

const KNOWN: &str =
    "facility level priority severity program host message match source filter netmask netmask6 tags in-list";
const MAX_LIST_BYTES: u64 = 4 << 20;

impl<'a> Compiler<'a> {
    /// `origin` is blamed if it is empty.
    pub fn test(&mut self, tokens: &[Token], origin: &Origin) -> Result<Condition> {
        let condition = self.descend(origin, |this| {
            let mut parts = Vec::new();
            for mut rest in super::tokens::statements(tokens) {
                parts.push(this.either(&mut rest, origin)?);
                if let [extra, ..] = rest {
                    return Err(extra.unexpected("put `and` or `or` before it"));
                }
            }
            if parts.is_empty() { Err(missing(origin)) } else { Ok(all(parts)) }
        })?;
        self.work.spend(size(&condition), origin)?;
        not(condition.clone()).check().and(condition.check()).map_err(|error| origin.blame(error))?;
        Ok(condition)
    }

    fn either(&mut self, rest: &mut &[Token], origin: &Origin) -> Result<Condition> {
        let mut choices = vec![vec![self.term(rest, origin)?]];
        while let [word, later @ ..] = *rest
            && let joiner @ ("and" | "or") = word.keyword().as_str()
        {
            *rest = later;
            choices.extend((joiner == "or").then(Vec::new));
            let term = self.term(rest, &word.origin)?;
            choices.last_mut().into_iter().for_each(|parts| parts.push(term.clone()));
        }
        Ok(any(choices.into_iter().map(all)))
    }

    fn term(&mut self, rest: &mut &[Token], origin: &Origin) -> Result<Condition> {
        let nots = rest.iter().take_while(|token| token.keyword() == "not").count();
        let (condition, later) = match &rest[nots..] {
            [Token { kind: Kind::Parens(inside), origin, .. }, later @ ..] => (self.test(inside, origin)?, later),
            [name, Token { kind: Kind::Parens(inside), .. }, later @ ..] => (self.call(name, inside)?, later),
            [left, operator, right, later @ ..] if left.is_value() && right.is_value() => {
                (self.comparison(left, operator, right)?, later)
            }
            [other, ..] => return Err(other.unexpected("write a filter such as `program(\"sshd\")`")),
            [] => return Err(missing(origin)),
        };
        *rest = later;
        Ok(if nots % 2 == 1 { not(condition) } else { condition })
    }

    fn call(&mut self, name: &Token, inside: &[Token]) -> Result<Condition> {
        match name.keyword().as_str() {
            "facility" => {
                let codes = codes(inside, name, |text| facility(text).map(Facility::code))?;
                return Ok(Condition::Select(select_where(|it| {
                    it.facility < Facility::MARK && codes.contains(&it.facility.code())
                })));
            }
            "level" | "priority" | "severity" => {
                let codes = codes(inside, name, |text| text.parse().ok().map(Severity::code))?;
                return Ok(Condition::Select(select_where(|priority| codes.contains(&priority.severity.code()))));
            }
            _ => {}
        }
        let call = Options::of(name, inside)?;
        let condition = match call.name.as_str() {
            "program" => self.matching(&call, Field::App)?,
            "host" => self.matching(&call, Field::Host)?,
            "message" => self.matching(&call, Field::Msg)?,
            "match" => {
                let field = match (call.get("value"), call.get("template")) {
                    (Some(name), _) => self.value_of(name.value()?)?,
                    (_, Some(template)) => self.field_of(template.value()?)?,
                    _ => self.tagged_text(),
                };
                self.matching(&call, field)?
            }
            "source" => {
                self.needs_source = true;
                Condition::Equals(Field::Named(fixed(SOURCE)), call.required::<1>("NAME")?[0].text.clone())
            }
            "filter" => {
                let body = self.script.definition("filter", call.required::<1>("NAME")?[0])?;
                self.test(body.braces().unwrap_or_default(), &body.origin)?
            }
            "netmask" | "netmask6" => netmask(call.required::<1>("\"10.0.0.0/8\"")?[0], call.name == "netmask6")?,
            "tags" => any(Vec::from_iter(call.values.iter().map(|tag| self.has_tag(&tag.text)))),
            "in-list" => self.in_list(&call)?,
            _ => return Err(call.unsupported("filter", KNOWN)),
        };
        call.finish(patterns::TUNING, self.translation).map(|()| condition)
    }

    /// What `match()` looks in by default, which has a colon even if there is no program.
    fn tagged_text(&mut self) -> Field {
        let variable = self.variable();
        let [with_pid, without] =
            ["{app}[{pid}]: {msg}", "{app}: {msg}"].map(|it| Action::Put(variable.clone(), fixed(it)));
        let choices = vec![only_if(Condition::Exists(Field::Pid), with_pid), always(without)];
        self.before.push(always(Action::First(choices)));
        Field::Named(variable)
    }

    fn matching(&mut self, call: &Options, field: Field) -> Result<Condition> {
        let matcher = Matcher::new(call.required::<1>("\"REGEX\"")?[0], call)?;
        let condition = matcher.condition(field.clone())?;
        call.has_flag("global");
        if call.has_flag("store-matches") {
            let stores = store_groups(&matcher, field, Some(""))?;
            self.before.push(only_if(condition.clone(), Action::Do(stores)));
        }
        Ok(condition)
    }

    pub fn has_tag(&mut self, tag: &str) -> Condition {
        self.needs_source |= tag.starts_with(".source.");
        match tag.strip_prefix(".source.") {
            Some(source) => Condition::Equals(Field::Named(fixed(SOURCE)), source.to_owned()),
            None => {
                let tags = || Field::Named(fixed(TAGS));
                any([Condition::Prefix(tags(), format!("{tag},")), Condition::Contains(tags(), format!(",{tag},"))])
            }
        }
    }

    /// The file is read with the config.
    fn in_list(&mut self, call: &Options) -> Result<Condition> {
        let (path, name) = match call.get("value") {
            Some(name) => (call.required::<1>("\"FILE\", value(\"HOST\")")?[0], name.value()?),
            None => call.required("\"FILE\", value(\"HOST\")").map(|[path, name]| (path, name))?,
        };
        let bytes = self.translation.opener.bytes(Path::new(&path.text), MAX_LIST_BYTES);
        let bytes =
            bytes.map_err(|why| path.origin.refuse(format!("cannot read {}: {why}", path.text), "correct the path"))?;
        self.translation.files.insert(path.text.clone().into());
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.is_empty());
        Ok(one_of(self.value_of(name)?, lines.map(str::to_owned).collect()))
    }

    fn comparison(&mut self, left: &Token, operator: &Token, right: &Token) -> Result<Condition> {
        use Function::*;
        let symbols = ["==", "!=", "<", "<=", ">", ">=", "eq", "ne", "lt", "le", "gt", "ge", "===", "!=="];
        let Some(index) = symbols.iter().position(|symbol| *symbol == operator.keyword()) else {
            return Err(operator.unexpected(format!("compare with one of {}", symbols.join(" "))));
        };
        let is_number = |side: &Token| {
            let name = side.text.trim_matches(['$', '{', '}']);
            matches!(side.kind, Kind::Word) && side.text.parse::<f64>().is_ok()
                || side.text.starts_with('$') && name.ends_with("_NUM")
        };
        // The symbols compared texts up to 3.7, and then numbers. Since 4.0, the types of the two sides decide.
        let is_numeric = index < 6
            && match self.script.version {
                (4.., _) => is_number(left) || is_number(right),
                version => version >= (3, 8),
            };
        let function = [Equals, Equals, Less, AtMost, Greater, AtLeast][index % 6].clone();
        let style = self.style(None, false)?;
        let mut side = |token: &Token| -> Result<_> {
            let value = self.expression(&token.text, &style, &token.origin)?;
            // Two texts of digits would be ordered as numbers.
            let as_text = |value| Expression::Apply(Join, vec![Expression::Text(".".to_owned()), value]);
            Ok(if is_numeric {
                Expression::Apply(Add, vec![value])
            } else if function == Equals {
                value
            } else {
                as_text(value)
            })
        };
        let condition = match (side(left)?, side(right)?) {
            (Expression::Field(field), Expression::Text(text)) => Condition::Equals(field, text),
            (left, right) => Condition::Is(Expression::Apply(function, vec![left, right])),
        };
        Ok(if index % 6 == 1 { not(condition) } else { condition })
    }

    /// The field that `value("NAME")` stands for.
    pub fn value_of(&mut self, name: &Token) -> Result<Field> {
        let template = format!("${{{}}}", name.text.trim_start_matches('$').trim_matches(['{', '}']));
        self.field_of(&Token { text: template, ..name.clone() })
    }

    /// A field with the text of a template.
    pub fn field_of(&mut self, template: &Token) -> Result<Field> {
        let (text, style) = self.template_with_style(template, self.style(None, false)?)?;
        Ok(match self.expression(&text, &style, &template.origin)? {
            Expression::Field(field) => field,
            other => Field::Named(self.assign(other)),
        })
    }
}

/// Makes `$0`, `$1` and so on of a text that matches, and with a `prefix` a field of each named group.
pub(super) fn store_groups(matcher: &Matcher, from: Field, prefix: Option<&str>) -> Result<Vec<Filter>> {
    let parse =
        Action::ParseField { from, with: Syntax::Regex(matcher.with_groups()?), into: fixed(MATCH), replace: true };
    let mut filters = vec![always(Action::Remove(fixed(MATCH))), always(parse)];
    for (name, number) in prefix.map_or(&[][..], |_| &matcher.names) {
        let (name, group) =
            (format!("{}{name}", prefix.unwrap_or_default()), fixed::<FieldPath>(&format!("{MATCH}.g{number}")));
        let set = super::rewrites::set(named(&name)?, Expression::Field(Field::Named(group.clone())));
        filters.push(only_if(Condition::Exists(Field::Named(group)), set));
    }
    Ok(filters)
}

fn missing(origin: &Origin) -> Error {
    origin.refuse("a filter is missing here", "write one such as `level(err)`")
}

/// Names, numbers and ranges such as `err..emerg`.
fn codes(mut tokens: &[Token], call: &Token, code: fn(&str) -> Option<u8>) -> Result<Vec<u8>> {
    let code = |token: &Token| {
        let number = options::number(&token.text).and_then(|number| u8::try_from(number).ok());
        number.or_else(|| code(&token.text)).ok_or_else(|| {
            token.origin.refuse(format!("there is no {} `{}`", call.keyword(), token.text), "correct its spelling")
        })
    };
    let mut codes = Vec::new();
    while let [first, rest @ ..] = tokens {
        let (last, rest) = match rest {
            [dots, last, rest @ ..] if dots.is_mark("..") => (last, rest),
            _ => (first, rest),
        };
        let (first, last) = (code(first)?, code(last)?);
        codes.extend(first.min(last)..=first.max(last));
        tokens = rest;
    }
    if codes.is_empty() { Err(missing(&call.origin)) } else { Ok(codes) }
}

/// A local message counts as one from the loopback address.
fn netmask(range: &Token, is_ipv6: bool) -> Result<Condition> {
    let text = match range.text.split_once('/') {
        Some((address, mask)) if let Ok(mask) = mask.parse::<Ipv4Addr>() => {
            format!("{address}/{}", mask.to_bits().leading_ones())
        }
        _ => range.text.clone(),
    };
    let range: AddressRange = text.parse().map_err(|error| range.origin.blame(error))?;
    let is_loopback = is_ipv6 && range.contains(IpAddr::V6(std::net::Ipv6Addr::LOCALHOST));
    let local = is_loopback.then(|| Condition::Equals(Field::Local, "true".to_owned()));
    Ok(any([Condition::InRange(if is_ipv6 { Field::Peer } else { Field::FromHostIp }, range)].into_iter().chain(local)))
}
