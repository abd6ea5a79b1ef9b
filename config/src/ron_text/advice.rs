//! Advice on a value of the wrong form. It asks the parser what fits there, and gives only what the parser accepts.

use std::ops::Range;

use ron::error::Error as RonError;

use super::{offset, options};
use crate::error::{Error, nearest, suggest};
use crate::written::{Config, Interval, Size, spellings};

/// One value in a config's text.
pub(super) struct Value<'a> {
    pub text: &'a str,
    pub span: Range<usize>,
}

impl Value<'_> {
    /// `code` is why the parser refused it.
    pub fn advice(&self, code: &RonError) -> Option<Error> {
        let written = self.written();
        let is_amount = written.parse::<Size>().is_ok() || written.parse::<Interval>().is_ok();
        let is_single = written.starts_with(|first: char| first.is_alphanumeric() || "\"/*".contains(first));
        match code {
            RonError::ExpectedNamedStructLike("Config")
            | RonError::ExpectedDifferentStructName { expected: "Config", .. } => None,
            RonError::ExpectedIdentifier => self.as_choice().or_else(|| self.as_key()),
            _ if is_amount && written.ends_with(char::is_alphabetic) => Some(self.as_amount()),
            RonError::ExpectedString if self.text[..self.span.start].trim_end().ends_with("listen:") => {
                let port = written.parse::<u16>().ok()?;
                Some(Error::new("expected an address and a port").hint(format!("write \"0.0.0.0:{port}\"")))
            }
            RonError::ExpectedString if written == "Named" => {
                Some(Error::new("expected a field's plain name").hint("write \"name\" here, without Named(...)"))
            }
            // ron takes the `/` of a path for the start of a comment.
            RonError::ExpectedString | RonError::UnexpectedChar(_) if is_single => self.as_text("expected text"),
            RonError::ExpectedStructLike
            | RonError::ExpectedNamedStructLike(_)
            | RonError::ExpectedDifferentStructName { .. }
                if is_single =>
            {
                self.as_section()
            }
            _ => None,
        }
    }

    /// Why the parser would refuse `other` in this place.
    fn error_with(&self, other: &str) -> Option<RonError> {
        let text = [&self.text[..self.span.start], other, &self.text[self.span.end..]].concat();
        let error = options().from_str::<Config>(&text).err()?;
        (offset(&text, error.span.end) <= self.span.start + other.len()).then_some(error.code)
    }

    fn takes(&self, other: &str) -> bool {
        self.error_with(other).is_none()
    }

    fn written(&self) -> &str {
        &self.text[self.span.clone()]
    }

    /// For `10MB`.
    fn as_amount(&self) -> Error {
        if let Some(RonError::Message(sentence)) = self.error_with(&format!("{:?}", self.written())) {
            return Error::from_sentence(&sentence);
        }
        let advice = self.as_text("a number with a unit stands in quotes").or_else(|| self.as_section());
        advice.unwrap_or_else(|| Error::new("this key takes no unit").hint("docs/configuration.md says what it takes"))
    }

    /// For `"path": ...`, as in JSON.
    fn as_key(&self) -> Option<Error> {
        let RonError::NoSuchStructField { expected, .. } = self.error_with("_")? else { return None };
        let key = expected.iter().find(|key| format!("{key:?}") == self.written())?;
        let is_key = self.text[self.span.end..].starts_with(':');
        is_key.then(|| Error::new("a key has no quotes").hint(format!("write {}", spellings::current(key, expected))))
    }

    /// For `mail.info`.
    fn as_text(&self, fault: &str) -> Option<Error> {
        let quoted = format!("{:?}", self.written());
        self.takes(&quoted).then(|| Error::new(fault).hint(format!("write {quoted}")))
    }

    /// For `every: "daily"` or `format: "{msg}"`.
    fn as_choice(&self) -> Option<Error> {
        let RonError::NoSuchEnumVariant { expected, .. } = self.error_with("_")? else { return None };
        let (written, choices) = (self.written(), spellings::without_older(expected).into_iter());
        let near = nearest(written.trim_matches('"'), expected.iter().copied());
        let near = near.map(|near| spellings::current(near, expected));
        // Where several choices take a text, there is no telling which one was meant.
        let wrapping = choices.clone().map(|choice| format!("{choice}({written})")).filter(|it| self.takes(it));
        let hint = match near {
            Some(near) if self.takes(near) => format!("write {near}"),
            Some(near) => format!("{near} needs its values in brackets after it; docs/configuration.md has examples"),
            None => match &wrapping.collect::<Vec<_>>()[..] {
                [only] if written.contains(['{', '.']) => format!("write {only}"),
                _ if self.takes(&format!("Named({written})")) => format!("for a named field, write Named({written})"),
                _ => suggest("", choices),
            },
        };
        let is_quoted = written.starts_with('"');
        let fault = if is_quoted { "a choice has no quotes, and starts with a capital" } else { "expected a choice" };
        Some(Error::new(fault).hint(hint))
    }

    /// For `rate: 500` or `rotate: true`.
    fn as_section(&self) -> Option<Error> {
        let RonError::NoSuchStructField { expected, .. } = self.error_with("(_: 0)")? else { return None };
        let written = self.written();
        let required = match self.error_with("()") {
            Some(RonError::MissingStructField { field, .. }) => Some(field),
            _ => written.trim_start_matches('"').starts_with('/').then_some("path"),
        };
        let sections = required.map(|key| [format!("({key}: {written})"), format!("({key}: {written:?})")]);
        let tries = if written.starts_with('"') { 1 } else { 2 };
        let hint = match sections.into_iter().flatten().take(tries).find(|section| self.takes(section)) {
            Some(section) => format!("write {section}"),
            None => format!("write (key: value, ...), with the keys {}", spellings::without_older(expected).join(", ")),
        };
        Some(Error::new("this takes keys in round brackets, not a single value").hint(hint))
    }
}
