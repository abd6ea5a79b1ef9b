//! The RON dialect: reads and prints a config, and says what is wrong with its text.

mod advice;
mod environment;
mod locate;

use std::ops::Range;

use advice::Value;
use environment::Variables;
use locate::Imbalance;
pub(crate) use locate::{find, is_blank, outline};
use ringlog_syslog::Pattern;
use ron::error::{Error as RonError, Position};
use ron::extensions::Extensions;
use ron::ser::PrettyConfig;

use crate::check::recovery::ignore_refused;
use crate::config_file::ConfigFile;
use crate::error::{Error, MAX_ERRORS, Result, nearest, suggest};
use crate::written::{Config, DESTINATION_SECTIONS, spellings};

/// How deep brackets may nest: enough for the deepest condition, at two a level, in the deepest list, at three.
const MAX_NESTING: usize = 84;
/// Each error takes another pass, which compiles the patterns again. None begins after this much.
const MAX_RECOMPILED_BYTES: u64 = 64 << 20;
const ROTATE_KEYS: [&str; 5] = ["every", "compress", "keep", "max_age", "max_total"];
const OUTPUT_KEYS: [&str; 6] = ["from", "select", "when", "format", "compress_repeats", "spool"];

fn options() -> ron::Options {
    // ron counts up to four steps of recursion for one bracket.
    ron::Options::default()
        .with_default_extension(Extensions::IMPLICIT_SOME | Extensions::UNWRAP_VARIANT_NEWTYPES)
        .with_recursion_limit(4 * MAX_NESTING)
}

impl Config {
    /// The config as RON, with a line for each input and output and without the keys that are left out.
    ///
    /// # Panics
    /// If a path is not UTF-8 or a condition nests past its limit, which no config that was read from text does.
    pub fn to_ron(&self) -> String {
        let style = PrettyConfig::new().depth_limit(2);
        let text = options().to_string_pretty(self, style).expect("paths are UTF-8 and conditions are shallow");
        locate::with_a_line_for_each_filter(&text) + "\n"
    }
}

/// Reads on after an error by blanking out its entry, for as long as the brackets show where that ends.
/// The config is then only good for finding more errors.
pub(crate) fn parse_partly(source: &ConfigFile, errors: &mut Vec<Error>) -> Result<Config> {
    parse_with(source, &|name| std::env::var_os(name), errors)
}

pub(crate) fn parse_with(source: &ConfigFile, variables: Variables, errors: &mut Vec<Error>) -> Result<Config> {
    if let Some(span) = locate::bracket_past(&source.text, MAX_NESTING) {
        let error = Error::new(format!("brackets nest more than {MAX_NESTING} deep"));
        return Err(error.hint("split a deep condition into several filters").in_file(source, span));
    }
    let (mut text, values) = environment::fill(&source.text, variables).map_err(|faults| {
        let placed = faults.into_iter().map(|(error, span)| error.in_file(source, span));
        Error::join(placed).expect("it fails only with a fault")
    })?;
    let (mut blanked, compiled_before) = (String::new(), Pattern::bytes_compiled());
    loop {
        let refusal = match options().from_str::<Config>(&text) {
            Ok(config) if blanked.is_empty() => return Ok(config),
            Ok(mut config) => {
                let was_refused = |name: &str| blanked.contains(name.strip_prefix("tenant-").unwrap_or(name));
                ignore_refused(&mut config, was_refused);
                return Ok(config);
            }
            Err(refusal) => refusal,
        };
        let read = offset(&text, refusal.span.start)..offset(&text, refusal.span.end);
        let token = locate::token_in(&text, read, &refusal.code);
        let entry = locate::entry_around(&text, token.start).filter(|_| errors.len() < MAX_ERRORS);
        let (error, span) = match values.at(token.start) {
            // A text that was read and refused is no better without its quotes.
            Some(filled) if !matches!(refusal.code, RonError::Message(_)) && filled.unquote(&mut text) => continue,
            Some(filled) => (explain_value(&refusal.code, &filled.value), token),
            None => diagnose(&text, &refusal.code, token),
        };
        let error = error.in_file(source, values.in_source(span));
        let Some(entry) = entry else { return Err(error) };
        if Pattern::bytes_compiled() - compiled_before >= MAX_RECOMPILED_BYTES {
            return Err(error.ending_the_search());
        }
        errors.push(error);
        blanked += &text[entry.clone()];
        text.replace_range(entry.clone(), &" ".repeat(entry.len()));
    }
}

/// ron says where it could not go on, at `token`. The cause may lie before that.
fn diagnose(text: &str, code: &RonError, token: Range<usize>) -> (Error, Range<usize>) {
    let is_about_structure = match code {
        RonError::NoSuchStructField { found, expected, .. } => nearest(found, expected.iter().copied()).is_none(),
        RonError::ExpectedIdentifier => !text[..token.start].trim_end().ends_with(':'),
        RonError::ExpectedStringEnd | RonError::UnclosedBlockComment => {
            return (explain(code, &text[token.start..]), token.start..text.ceil_char_boundary(token.start + 1));
        }
        _ => token.is_empty() || is_missing_separator(code),
    };
    if let Some(quote) = locate::runaway_text(text, token.start) {
        return (Error::new("this text runs past the end of its line").hint("add the closing `\"`"), quote);
    }
    match locate::imbalance(text, token.start) {
        Some(Imbalance::Surplus) => {
            return (Error::new(format!("this `{}` closes nothing", &text[token.clone()])).hint("remove it"), token);
        }
        Some(Imbalance::Unclosed { span, is_certain })
            if is_about_structure || is_certain && &text[span.clone()] != "(" && text[token.end..].starts_with(':') =>
        {
            let (opening, next) = (&text[span.clone()], &text[token]);
            let closing = locate::closing(opening).unwrap_or_default();
            let place = if next.is_empty() { "at the end".to_owned() } else { format!("before `{next}`") };
            let error = Error::new(format!("this `{opening}` is never closed"));
            return (error.hint(format!("add `{closing}` {place}")), span);
        }
        _ => {}
    }
    let span = locate::plain_value(text, token.start).unwrap_or(token.clone());
    match (Value { text, span: span.clone() }).advice(code) {
        Some(advice) => (advice, span),
        None => (explain(code, &text[token.start..]), token),
    }
}

/// For a value from the environment, which the file does not show.
fn explain_value(code: &RonError, value: &str) -> Error {
    let hint = match code {
        RonError::Message(_) | RonError::NoSuchEnumVariant { .. } => return explain(code, value),
        RonError::ExpectedInteger | RonError::InvalidIntegerDigit { .. } => "this key takes a whole number",
        RonError::ExpectedBoolean => "this key takes true or false",
        RonError::IntegerOutOfBounds => "docs/configuration.md has each limit",
        _ => "a variable gives one text, number or choice; write lists and brackets in the config",
    };
    Error::new(format!("the environment gives {value:?}, which does not fit here")).hint(hint)
}

fn is_missing_separator(code: &RonError) -> bool {
    use RonError::{ExpectedArrayEnd, ExpectedComma, ExpectedMapEnd, ExpectedStructLikeEnd};
    matches!(code, ExpectedComma | ExpectedStructLikeEnd | ExpectedMapEnd | ExpectedArrayEnd)
}

/// ron counts lines and characters from 1.
fn offset(text: &str, position: Position) -> usize {
    let line: usize = text.split_inclusive('\n').take(position.line.saturating_sub(1)).map(str::len).sum();
    text[line..].char_indices().nth(position.col.saturating_sub(1)).map_or(text.len(), |(column, _)| line + column)
}

/// `rest` is the text from the fault onwards.
fn explain(code: &RonError, rest: &str) -> Error {
    match code {
        RonError::NoSuchStructField { found, outer, .. }
            if found == "readers" && outer.as_deref() == Some("Output") =>
        {
            Error::new("an output has no `readers`")
                .hint("`readers` belongs on an input; `workers` sets the number of processes in an output's pool")
        }
        RonError::NoSuchStructField { found, outer, .. }
            if OUTPUT_KEYS.contains(&found.as_str())
                && outer.as_deref().is_some_and(|it| DESTINATION_SECTIONS.contains(&it)) =>
        {
            Error::new(format!("`{found}` is a key of the output, not of its destination"))
                .hint(format!("put it after the destination's closing bracket: (to: File(...), {found}: ...)"))
        }
        RonError::NoSuchStructField { found, .. } if ["index", "seal"].contains(&found.as_str()) => {
            Error::new(format!("`{found}` is a key of a file, or of a tenant"))
                .hint(format!("put it in the destination's brackets: File(path: \"...\", {found}: true)"))
        }
        RonError::NoSuchStructField { found, outer, .. }
            if ROTATE_KEYS.contains(&found.as_str()) && outer.as_deref() == Some("File") =>
        {
            Error::new(format!("`{found}` is a key of `rotate`")).hint(format!("write rotate: ({found}: ...)"))
        }
        RonError::NoSuchStructField { found, expected, .. } => {
            Error::new(format!("unknown key `{found}`")).hint(suggest_current(found, expected))
        }
        RonError::NoSuchEnumVariant { found, expected, .. } => {
            Error::new(format!("`{found}` is not a choice here")).hint(suggest_current(found, expected))
        }
        RonError::MissingStructField { field, .. } => {
            Error::new(format!("the key `{field}` is missing")).hint(format!("add `{field}: ...` before this bracket"))
        }
        RonError::DuplicateStructField { field, .. } => Error::given_twice(field),
        RonError::Message(sentence) => Error::from_sentence(sentence),
        RonError::InvalidValueForType { expected, found } => {
            Error::new(format!("{found} does not fit here")).hint(format!("write {expected}"))
        }
        RonError::ExpectedIdentifier if rest.starts_with(',') => {
            Error::new("nothing stands before this comma").hint("add the value, or remove the comma")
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

/// A misspelt older name leads to the current one.
fn suggest_current(found: &str, accepted: &[&str]) -> String {
    let meant = nearest(found, accepted.iter().copied()).map_or(found, |near| spellings::current(near, accepted));
    suggest(meant, spellings::without_older(accepted))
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
        _ if is_missing_separator(code) => {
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
        RonError::ExpectedBoolean => ("expected true or false", "write one of the two, without quotes"),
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
