//! rsyslog's functions, as ringlogd's.

use ringlog_syslog::{Action, Condition, Expression, Field, Function, Pattern};

use super::expression::{Form, Term};
use super::values::{Values, literal_number, test};
use super::{properties, tables, templates};
use crate::dialect::posix_regex::{self, Syntax};
use crate::error::{Origin, Result, suggest};

/// Those that are one of ringlogd's, with the same arguments.
const PLAIN: [(&str, Function); 21] = [
    ("append_json", Function::Append),
    ("cbool", Function::IsOn),
    ("field", Function::Part),
    ("format_time", Function::FormatTime),
    ("int2hex", Function::Hex),
    ("ip42num", Function::Ipv4Number),
    ("ipv42num", Function::Ipv4Number),
    ("is_in_subnet", Function::InRange),
    ("is_time", Function::IsTime),
    ("ltrim", Function::TrimStart),
    ("num2ipv4", Function::Ipv4Text),
    ("parse_time", Function::ParseTime),
    ("parse_time_localtz", Function::ParseLocalTime),
    ("random", Function::Random),
    ("replace", Function::Replace),
    ("rtrim", Function::TrimEnd),
    ("split", Function::Split),
    ("strlen", Function::Length),
    ("substring", Function::Substring),
    ("tolower", Function::Lower),
    ("toupper", Function::Upper),
];
/// The others, with the least and the most arguments of each.
const OTHERS: [(&str, usize, usize); 24] = [
    ("cef_ext_escape", 1, 1),
    ("cnum", 1, 1),
    ("cstr", 1, 1),
    ("dyn_inc", 2, 2),
    ("exec_template", 1, 1),
    ("exists", 1, 1),
    ("get_property", 2, 2),
    ("getenv", 1, 1),
    ("hash32", 1, 2),
    ("hash32mod", 2, 3),
    ("hash64", 1, 2),
    ("hash64mod", 2, 3),
    ("lookup", 2, 2),
    ("parse_json", 2, 2),
    ("percentile_observe", 3, 3),
    ("previous_action_suspended", 0, 0),
    ("prifilt", 1, 1),
    ("re_extract", 5, 5),
    ("re_extract_i", 5, 5),
    ("re_match", 2, 2),
    ("re_match_i", 2, 2),
    ("script_error", 0, 0),
    ("tocef", 8, 8),
    ("wrap", 2, 3),
];

impl Values<'_> {
    pub fn call(&mut self, name: &str, arguments: &[Term], origin: &Origin) -> Result<Expression> {
        use Expression::{Apply, Number, Text};
        check_call(name, arguments.len(), origin)?;
        if let Some((_, function)) = PLAIN.into_iter().find(|(known, _)| *known == name) {
            return Ok(Apply(function, self.each(arguments)?));
        }
        let literal = |index: usize| match &arguments[index] {
            Term { form: Form::Text(text), .. } => Ok(text.as_str()),
            Term { origin, .. } => {
                Err(origin.refuse(format!("`{name}` needs a fixed text here"), "write it in quotes"))
            }
        };
        Ok(match name {
            "-" => Apply(Function::Subtract, vec![Number(0), self.value(&arguments[0])?]),
            "cnum" if let Some(number) = literal_number(&arguments[0]) => Number(number),
            "cnum" => Apply(Function::Add, self.each(arguments)?),
            "cstr" => Apply(Function::Join, self.each(arguments)?),
            "wrap" => Apply(Function::Wrap, self.each(arguments)?),
            "script_error" => Apply(Function::LastError, Vec::new()),
            "getenv" => Text(std::env::var_os(literal(0)?).unwrap_or_default().to_string_lossy().into_owned()),
            "prifilt" => test(Condition::Select(literal(0)?.parse().map_err(|error| origin.blame(error))?)),
            "exists" => self.exists(&arguments[0])?,
            "parse_json" => self.parse_json(&arguments[0], literal(1)?, origin)?,
            "get_property" if properties::ignores_case(self.script)? => {
                Apply(Function::MemberIgnoringCase, self.each(arguments)?)
            }
            "get_property" => Apply(Function::Member, self.each(arguments)?),
            "exec_template" => {
                let template = templates::for_value(self.script, literal(0)?, origin)?;
                self.makes_text(&template.to_string());
                Expression::Template(template)
            }
            "lookup" => {
                let (table, hint) = (literal(0)?, "define it with lookup_table(name=\"...\" file=\"...\")");
                let missing = || origin.refuse(format!("there is no lookup table {table:?}"), hint);
                let table = tables::find(table, self.translation).ok_or_else(missing)?;
                Apply(Function::Lookup(table), self.each(&arguments[1..])?)
            }
            "re_match" | "re_match_i" | "re_extract" | "re_extract_i" => {
                let pattern = regex(literal(1)?, name.ends_with("_i")).map_err(|error| origin.blame(error))?;
                match (self.value(&arguments[0])?, self.each(&arguments[2..])?) {
                    (text, rest) if !rest.is_empty() => Apply(Function::Extract(pattern), [vec![text], rest].concat()),
                    (Expression::Field(field), _) if !matches!(field, Field::Named(_)) => {
                        test(Condition::Regex(field, pattern))
                    }
                    (text, _) => Apply(Function::Matches(pattern), vec![text]),
                }
            }
            "hash32" | "hash32mod" | "hash64" | "hash64mod" => {
                let mut values = self.each(arguments)?;
                if name.ends_with("mod") {
                    values.resize(3, Number(0));
                    values.swap(1, 2);
                }
                Apply(if name.contains("32") { Function::Hash32 } else { Function::Hash64 }, values)
            }
            "cef_ext_escape" => escaped(self.value(&arguments[0])?, "\\=\n\r"),
            "tocef" => cef(self.each(arguments)?),
            "previous_action_suspended" => {
                self.translation.note(origin, "this is always 0: what an output cannot deliver waits in its spool");
                Number(0)
            }
            _ => {
                self.translation.note(origin, format_args!("`{name}` counts nothing, and gives 0"));
                Number(0)
            }
        })
    }

    fn exists(&mut self, argument: &Term) -> Result<Expression> {
        let Form::Named(_) = &argument.form else {
            return Err(argument.origin.refuse("`exists` needs a variable", "write exists($!name)"));
        };
        Ok(match self.value(argument)? {
            Expression::Field(variable @ Field::Named(_)) => test(Condition::Exists(variable)),
            // As in rsyslog.
            _ => Expression::Number(0),
        })
    }

    fn parse_json(&mut self, text: &Term, into: &str, origin: &Origin) -> Result<Expression> {
        let into = into.strip_prefix('$').unwrap_or(into);
        let lowered = into.to_ascii_lowercase();
        if self.variables.iter().any(|read| read.starts_with(&lowered) || lowered.starts_with(read)) {
            self.translation.note(origin, "`parse_json` runs first, so the whole statement sees what it has set");
        }
        let (path, text) = (self.target(into, origin)?, self.value(text)?);
        if !self.before.is_empty() {
            return Err(origin.refuse("this statement has `parse_json` twice", "give each a `set` of its own"));
        }
        self.script.makes_controls.set(true);
        self.run_before(Action::Update(path, Expression::Apply(Function::ParseJson, vec![text])));
        Ok(Expression::Apply(Function::LastError, Vec::new()))
    }
}

fn check_call(name: &str, count: usize, origin: &Origin) -> Result<()> {
    let plain = PLAIN.map(|(name, function)| (name, *function.arity().start(), *function.arity().end()));
    let known = || plain.into_iter().chain(OTHERS);
    let Some((_, least, most)) = known().chain([("-", 1, 1)]).find(|known| known.0 == name) else {
        let hint = suggest(name, known().map(|known| known.0));
        return Err(origin.refuse(format!("the function `{name}` is not supported"), hint));
    };
    let wanted = if least == most { format!("give it {least}") } else { format!("give it {least} or {most}") };
    let fault = || origin.refuse(format!("`{name}` cannot take {count} arguments"), wanted);
    (least..=most).contains(&count).then_some(()).ok_or_else(fault)
}

fn regex(posix: &str, ignores_case: bool) -> Result<Pattern> {
    let pattern = posix_regex::compile(posix, Syntax::Extended)?;
    Ok(if ignores_case { format!("(?i){pattern}").parse()? } else { pattern })
}

/// With a backslash before each of `letters`, of which the backslash itself must be the first.
fn escaped(value: Expression, letters: &str) -> Expression {
    letters.chars().fold(value, |value, letter| {
        let escape = if letter.is_control() { letter.escape_default().to_string() } else { format!("\\{letter}") };
        Expression::Apply(Function::Replace, vec![value, Expression::Text(letter.into()), Expression::Text(escape)])
    })
}

/// Seven parts of a header, of which the fifth is the event's class, and the extension.
fn cef(values: Vec<Expression>) -> Expression {
    let part = |(index, value)| {
        let letters = match index {
            4 => "\\|=%#",
            7 => "",
            _ => "\\|",
        };
        [Expression::Text(if index == 0 { "CEF:" } else { "|" }.to_owned()), escaped(value, letters)]
    };
    Expression::Apply(Function::Join, values.into_iter().enumerate().flat_map(part).collect())
}
