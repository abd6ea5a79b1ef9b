//! The RON dialect: reads and prints a config, and says what is wrong with its text.

mod locate;

pub(crate) use locate::find;
use ron::error::{Error as RonError, Position};
use ron::extensions::Extensions;
use ron::ser::PrettyConfig;

use crate::config_file::ConfigFile;
use crate::error::{Error, suggest};
use crate::written::Config;

/// How deep brackets may nest: enough for the deepest condition, at two a level.
const MAX_NESTING: usize = 64;
const OUTPUT_KEYS: [&str; 6] = ["from", "select", "when", "format", "compress_repeats", "spool"];
const DESTINATIONS: [&str; 8] = ["File", "Udp", "Tcp", "Relp", "Relay", "Tty", "Program", "Kafka"];

fn options() -> ron::Options {
    // ron counts up to four steps of recursion for one bracket.
    ron::Options::default()
        .with_default_extension(Extensions::IMPLICIT_SOME | Extensions::UNWRAP_VARIANT_NEWTYPES)
        .with_recursion_limit(4 * MAX_NESTING)
}

pub(crate) fn print(config: &Config) -> String {
    let style = PrettyConfig::new().depth_limit(2);
    options().to_string_pretty(config, style).expect("paths are UTF-8 and conditions are shallow") + "\n"
}

pub(crate) fn parse(source: &ConfigFile) -> Result<Config, Error> {
    let text = &source.text;
    if let Some(span) = locate::bracket_past(text, MAX_NESTING) {
        let error = Error::new(format!("brackets nest more than {MAX_NESTING} deep"));
        return Err(error.hint("split a deep condition into several filters").in_file(source, span));
    }
    options().from_str(text).map_err(|error| {
        let span = locate::token_in(text, offset(text, error.span.start)..offset(text, error.span.end), &error.code);
        match locate::number_with_unit(text, span.start) {
            Some(span) => {
                let hint = format!("write {:?}", &text[span.clone()]);
                Error::new("a number with a unit stands in quotes").hint(hint).in_file(source, span)
            }
            None => explain(&error.code, &text[..span.start], &text[span.start..]).in_file(source, span),
        }
    })
}

/// ron counts lines and characters from 1.
fn offset(text: &str, position: Position) -> usize {
    let line: usize = text.split_inclusive('\n').take(position.line.saturating_sub(1)).map(str::len).sum();
    text[line..].char_indices().nth(position.col.saturating_sub(1)).map_or(text.len(), |(column, _)| line + column)
}

/// `before` is the text up to the fault, and `rest` the text from it onwards.
fn explain(code: &RonError, before: &str, rest: &str) -> Error {
    match code {
        RonError::NoSuchStructField { found, outer, .. }
            if found == "readers" && outer.as_deref() == Some("Output") =>
        {
            Error::new("an output has no `readers`")
                .hint("`readers` belongs on an input; `workers` sets the number of processes in an output's pool")
        }
        RonError::NoSuchStructField { found, outer, .. }
            if OUTPUT_KEYS.contains(&found.as_str())
                && outer.as_deref().is_some_and(|it| DESTINATIONS.contains(&it)) =>
        {
            Error::new(format!("`{found}` is a key of the output, not of its destination"))
                .hint(format!("put it after the destination's closing bracket: (to: File(...), {found}: ...)"))
        }
        RonError::ExpectedIdentifier if let Some(choice) = quoted_choice(before, rest) => {
            Error::new("a choice has no quotes, and starts with a capital").hint(format!("write {choice}"))
        }
        RonError::NoSuchStructField { found, expected, .. } => {
            Error::new(format!("unknown key `{found}`")).hint(suggest(found, expected.iter().copied()))
        }
        RonError::NoSuchEnumVariant { found, expected, .. } => {
            Error::new(format!("`{found}` is not a choice here")).hint(suggest(found, expected.iter().copied()))
        }
        RonError::MissingStructField { field, .. } => {
            Error::new(format!("the key `{field}` is missing")).hint(format!("add `{field}: ...` before this bracket"))
        }
        RonError::DuplicateStructField { field, .. } => {
            Error::new(format!("the key `{field}` is given twice")).hint("remove one of the two")
        }
        RonError::Message(sentence) => Error::from_sentence(sentence),
        RonError::InvalidValueForType { expected, found } => {
            Error::new(format!("{found} does not fit here")).hint(format!("write {expected}"))
        }
        _ if rest.starts_with('#') || *code == RonError::ExpectedAttribute => {
            Error::new("`#` does not start a comment").hint("use `//`")
        }
        _ if rest.starts_with(['\u{201c}', '\u{201d}', '\'']) => {
            Error::new("unexpected quotation mark").hint("text stands in plain double quotes: \"...\"")
        }
        _ => syntax_error(code, rest.is_empty()),
    }
}

/// `Json` for a key's value `"json"`.
fn quoted_choice(before: &str, rest: &str) -> Option<String> {
    let (word, _) = rest.strip_prefix('"')?.split_once('"')?;
    let is_word = word.starts_with(char::is_alphabetic) && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_word && before.trim_end().ends_with(':')).then(|| word[..1].to_ascii_uppercase() + &word[1..])
}

fn syntax_error(code: &RonError, at_end: bool) -> Error {
    let (fault, hint) = match code {
        RonError::ExpectedNamedStructLike("Config")
        | RonError::ExpectedDifferentStructName { expected: "Config", .. } => {
            ("expected the `(` that opens a config", "a RON config has the form (inputs: {...}, outputs: {...})")
        }
        RonError::ExpectedStringEnd => ("this text never ends", "add the closing `\"`"),
        RonError::UnclosedBlockComment => ("this comment never ends", "add the closing `*/`"),
        _ if at_end => ("the config ends too early", "close every bracket that is still open"),
        RonError::ExpectedComma
        | RonError::ExpectedStructLikeEnd
        | RonError::ExpectedMapEnd
        | RonError::ExpectedArrayEnd => {
            ("expected a comma or a closing bracket", "look for a missing comma, bracket or quote before this")
        }
        RonError::ExpectedStructLike
        | RonError::ExpectedNamedStructLike(_)
        | RonError::ExpectedDifferentStructName { .. } => {
            ("expected `(`", "keys stand in round brackets, even when there are none, as in Kernel()")
        }
        RonError::ExpectedMap => ("expected `{`", "named entries stand in braces: {\"name\": ...}"),
        RonError::ExpectedArray => ("expected `[`", "a list stands in square brackets, even with one item"),
        RonError::ExpectedMapColon => ("expected `:`", "write `key: value`"),
        RonError::ExpectedString => ("expected text", "put it in double quotes"),
        RonError::ExpectedIdentifier => {
            ("expected a key or a choice", "only values have quotes, and each has a key, as in File(path: \"/a\")")
        }
        RonError::ExpectedBoolean => ("expected true or false", "write it in lower case, without quotes"),
        RonError::ExpectedInteger | RonError::InvalidIntegerDigit { .. } => {
            ("expected a whole number", "write digits without quotes")
        }
        RonError::IntegerOutOfBounds => {
            ("this number is negative or too large", "docs/configuration.md has each limit")
        }
        RonError::InvalidEscape(_) => ("unknown escape", "double each backslash, or write a raw string: r\"\\d+\""),
        RonError::TrailingCharacters => ("text follows the end of the config", "look for one `)` too many before this"),
        other => return Error::new(other.to_string()),
    };
    Error::new(fault).hint(hint)
}
