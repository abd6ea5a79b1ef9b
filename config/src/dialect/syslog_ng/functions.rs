//! Template functions, such as `$(lowercase $HOST)`.

use ringlog_syslog::{Action, Condition, Expression, Field, Function, PairsForm};

use super::templates::Style;
use super::{Compiler, always, lexer, only_if};
use crate::error::{Origin, Result};

const KNOWN: &str = "echo, if, or, lowercase, uppercase, length, strip, substr, sanitize, replace-delimiter, basename, \
    dirname, ipv4-to-int, env, template, +, -, *, /, %, format-json, format-flat-json and format-welf";

impl Compiler<'_> {
    /// `rest` starts at the function's opening bracket, and is left after its closing one.
    pub fn function(&mut self, rest: &mut &str, style: &Style, origin: &Origin) -> Result<Expression> {
        let unclosed = || origin.refuse("a `$(` or a quote in this template is never closed", "close it");
        let words = words(rest).filter(|words| !words.is_empty()).ok_or_else(unclosed)?;
        let name = words[0].replace('_', "-");
        let value = match (name.as_str(), &words[1..]) {
            ("format-json", words) => self.value_pairs(words, PairsForm::Json, style, origin)?,
            ("format-flat-json", words) => self.value_pairs(words, PairsForm::FlatJson, style, origin)?,
            ("format-welf", words) => self.value_pairs(words, PairsForm::Welf, style, origin)?,
            ("if", [test, then, otherwise]) => {
                let tokens = lexer::read_text(test, origin, self.translation)?;
                let test = self.test(&tokens, origin)?;
                let values = [self.expression(then, style, origin)?, self.expression(otherwise, style, origin)?];
                self.first_of([Some(test), None].into_iter().zip(values))
            }
            ("env", names) => {
                Expression::Text(Vec::from_iter(names.iter().filter_map(|name| std::env::var(name).ok())).join(" "))
            }
            (_, []) | ("template", [_]) if let Some(text) = self.defined_function(&words)? => {
                self.expression(&text, style, origin)?
            }
            (_, words) => {
                let values = words.iter().map(|word| self.expression(word, style, origin)).collect::<Result<_>>()?;
                self.apply(&name, values).ok_or_else(|| {
                    let fault = format!("the template function `{name}` is not supported, or not with these arguments");
                    origin.refuse(fault, format!("use one of {KNOWN}"))
                })?
            }
        };
        value.check().map(|()| value).map_err(|error| origin.blame(error))
    }

    fn defined_function(&mut self, words: &[String]) -> Result<Option<String>> {
        let (kind, name) = words.get(1).map_or(("template-function", &words[0]), |name| ("template", name));
        let Some(body) = self.script.find(kind, name) else { return Ok(None) };
        let named = super::tokens::Token { text: name.clone(), ..body.clone() };
        let text = if body.is_value() {
            body.text.clone()
        } else {
            self.template_with_style(&named, self.style(None, false)?)?.0
        };
        Ok(Some(text))
    }

    fn apply(&mut self, name: &str, values: Vec<Expression>) -> Option<Expression> {
        use Expression::{Apply, Text};
        let each = |function: Function| move |value| Apply(function.clone(), vec![value]);
        let number = |value: &Expression| if let Text(text) = value { text.parse::<i64>().ok() } else { None };
        let arithmetic = [Function::Add, Function::Subtract, Function::Multiply, Function::Divide, Function::Remainder];
        Some(match (name, &values[..]) {
            ("echo", _) => joined(values, " "),
            ("lowercase", _) => Apply(Function::Lower, vec![joined(values, " ")]),
            ("uppercase", _) => Apply(Function::Upper, vec![joined(values, " ")]),
            ("length", _) => joined(values.into_iter().map(each(Function::Length)), " "),
            ("ipv4-to-int", _) => joined(values.into_iter().map(each(Function::Ipv4Number)), ","),
            ("strip", [text]) => self.edited(text, "regex='[^[:space:]](?:.*[^[:space:]])?'")?,
            ("basename", [text]) => self.edited(text, "regex='([^/]+)/*$',group=1,else='.'")?,
            ("dirname", [text]) => self.edited(text, "regex='^(.*[^/]|/)/+[^/]*$',group=1,else='.'")?,
            ("or", _) => {
                let fields = Vec::from_iter(values.into_iter().map(|value| Field::Named(self.assign(value))));
                let filled = |field: Field| {
                    (
                        Some(Condition::Not(Box::new(Condition::Equals(field.clone(), String::new())))),
                        Expression::Field(field),
                    )
                };
                self.first_of(fields.into_iter().map(filled).chain([(None, Text(String::new()))]))
            }
            ("substr", [text, start, length @ ..]) => {
                let (start, length) = (number(start)?, length.first().map_or(Some(None), |it| number(it).map(Some))?);
                let first = if start < 0 { start } else { start.checked_add(1)? };
                let last = match length {
                    Some(0) => return Some(Text(String::new())),
                    Some(length @ ..0) => (length.checked_sub(1)?).to_string(),
                    Some(length) if start >= 0 || start.saturating_add(length) < 0 => {
                        first.checked_add(length - 1)?.to_string()
                    }
                    _ => String::new(),
                };
                // A start before the text gives nothing.
                let long_enough =
                    if start < 0 { format!("regex='^.{{{},}}',", start.unsigned_abs()) } else { String::new() };
                self.edited(text, &format!("{long_enough}{first}..{last}"))?
            }
            ("sanitize", _) if !values.iter().any(|value| matches!(value, Text(text) if text.starts_with('-'))) => {
                let cleaned = Vec::from_iter(values.iter().map(|value| self.rewritten(value, r"[/\x00-\x1f]", "_")));
                joined(cleaned, "/")
            }
            ("replace-delimiter", [Text(old), Text(new), text]) => {
                let old =
                    Vec::from_iter(old.chars().map(|letter| super::patterns::escape(&letter.to_string()))).join("|");
                old.parse::<ringlog_syslog::Pattern>().ok().filter(|_| !old.is_empty())?;
                self.rewritten(text, &old, &new.chars().next()?.to_string().replace('$', "$$"))
            }
            (_, [_, _, ..]) if let Some(index) = ["+", "-", "*", "/", "%"].iter().position(|it| *it == name) => {
                let fields = Vec::from_iter(values.into_iter().map(|value| Field::Named(self.assign(value))));
                let is_number = |field: &Field| Condition::Between(field.clone(), i64::MIN, i64::MAX);
                let is_divisor = |field: &Field| Condition::Not(Box::new(Condition::Between(field.clone(), 0, 0)));
                let tests =
                    fields.iter().map(is_number).chain(fields[1..].iter().filter(|_| index > 2).map(is_divisor));
                let result = Apply(arithmetic[index].clone(), fields.iter().cloned().map(Expression::Field).collect());
                self.first_of([(Some(Condition::All(tests.collect())), result), (None, Text("NaN".to_owned()))])
            }
            _ => return None,
        })
    }

    /// The value after options of a template.
    fn edited(&mut self, value: &Expression, options: &str) -> Option<Expression> {
        let field =
            if let Expression::Field(field) = value { field.clone() } else { Field::Named(self.assign(value.clone())) };
        format!("{{{}:{options}}}", field.placeholder()).parse().ok().map(Expression::Template)
    }

    fn rewritten(&mut self, value: &Expression, pattern: &str, with: &str) -> Expression {
        let field = Field::Named(self.assign(value.clone()));
        self.before.push(always(Action::Rewrite(field.clone(), super::fixed(pattern), with.to_owned())));
        Expression::Field(field)
    }

    fn first_of(&mut self, choices: impl IntoIterator<Item = (Option<Condition>, Expression)>) -> Expression {
        let variable = self.variable();
        let choice = |(when, value): (Option<_>, _)| {
            only_if(when.unwrap_or(crate::dialect::guard::ALWAYS), Action::Assign(variable.clone(), value))
        };
        self.before.push(always(Action::First(choices.into_iter().map(choice).collect())));
        Expression::Field(Field::Named(variable))
    }
}

fn joined(values: impl IntoIterator<Item = Expression>, between: &str) -> Expression {
    let parts = values.into_iter().flat_map(|value| [Expression::Text(between.to_owned()), value]).skip(1);
    Expression::Apply(Function::Join, [Expression::Text(String::new())].into_iter().chain(parts).collect())
}

/// Splits a call at its spaces. Quotes are removed, except inside further brackets.
fn words(rest: &mut &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut depth) = (Vec::new(), None::<String>, 1);
    let mut letters = rest[1..].chars();
    loop {
        match letters.next()? {
            ')' if depth == 1 => break,
            '\\' => word.get_or_insert_default().push(letters.next()?),
            quote @ ('"' | '\'') => {
                let (inside, after) = letters.as_str().split_once(quote)?;
                let quote = if depth == 1 { String::new() } else { quote.into() };
                *word.get_or_insert_default() += &format!("{quote}{inside}{quote}");
                letters = after.chars();
            }
            letter if letter.is_whitespace() && depth == 1 => words.extend(word.take()),
            letter => {
                depth += i32::from(letter == '(') - i32::from(letter == ')');
                word.get_or_insert_default().push(letter);
            }
        }
    }
    *rest = letters.as_str();
    words.extend(word);
    Some(words)
}
