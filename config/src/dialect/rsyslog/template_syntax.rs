//! Reads the two ways to write a template: a string with `%property:from:to:options:name%`, and a list.

use std::str::FromStr;

use super::params::Params;
use super::template_item::{Datatype, END, Item, OnEmpty, Piece};
use super::tokens;
use crate::dialect::posix_regex::Syntax;
use crate::dialect::{Scanner, Translation};
use crate::error::{Error, Result};

const TAB: u32 = 9;
/// The parameters of a list's `property()`, and what stands before and after their values in a string's option.
const LIST_OPTIONS: [(&str, &str, &str); 5] = [
    ("dateFormat", "date-", ""),
    ("format", "", ""),
    ("caseConversion", "", "case"),
    ("securePath", "secpath-", ""),
    ("controlCharacters", "", "-cc"),
];
const LIST_SWITCHES: [(&str, &str); 7] = [
    ("spIfNo1stSp", "sp-if-no-1st-sp"),
    ("dropLastLf", "drop-last-lf"),
    ("compressSpace", "compressspace"),
    ("date.inUTC", "date-utc"),
    ("position.relativeToEnd", "pos-end-relative"),
    ("fixedWidth", "fixed-width"),
    ("mandatory", "mandatory-field"),
];

#[derive(Clone)]
pub(super) enum Entry {
    Text(String),
    Property(Item),
    /// The name of a template that rsyslog has built in.
    BuiltIn(String),
}

/// The string of a `template()`, whose escapes are resolved already.
pub(super) fn read_string(mut rest: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    while let Some((text, property)) = rest.split_once('%') {
        let item;
        (item, rest) = read_property(property)?;
        entries.extend([Entry::Text(text.to_owned()), Entry::Property(item)]);
    }
    entries.push(Entry::Text(rest.to_owned()));
    Ok(entries)
}

/// Starts after the opening quote of a `$template`, and also returns what follows the closing one. Only the text
/// between the properties has escapes.
pub(super) fn read_directive(mut rest: &str) -> Result<(Vec<Entry>, &str)> {
    let (mut entries, mut text) = (Vec::new(), Vec::new());
    loop {
        let special = rest.find(['\\', '%', '"']);
        let at = special.ok_or_else(|| Error::new("this text never ends").hint("add the closing \""))?;
        text.extend(rest[..at].bytes());
        let (special, after) = rest[at..].split_at(1);
        if special == "\\" {
            rest = read_escape(after, &mut text);
            continue;
        }
        let not_text = |_| Error::new("the escapes in this template are not UTF-8").hint("write the character itself");
        entries.push(Entry::Text(String::from_utf8(std::mem::take(&mut text)).map_err(not_text)?));
        if special == "\"" {
            return Ok((entries, after));
        }
        let item;
        (item, rest) = read_property(after)?;
        entries.push(Entry::Property(item));
    }
}

/// Digits are a byte's code, in decimal.
fn read_escape<'a>(escape: &'a str, out: &mut Vec<u8>) -> &'a str {
    let (digits, rest) = escape.split_at(escape.bytes().take_while(u8::is_ascii_digit).count());
    if !digits.is_empty() {
        out.push(digits.bytes().fold(0, |code: u8, digit| code.wrapping_mul(10).wrapping_add(digit - b'0')));
        return rest;
    }
    let (letter, rest) = escape.split_at(escape.chars().next().map_or(0, char::len_utf8));
    out.extend(letter.replace('n', "\n").replace('r', "\r").bytes());
    rest
}

/// Starts after the opening `%`, and also returns what follows the closing one.
fn read_property(text: &str) -> Result<(Item, &str)> {
    let mut rest = text;
    let (name, from) = (next_part(&mut rest)?, next_part(&mut rest)?);
    let mut item = Item { name: name.to_owned(), ..Item::default() };
    if name.is_empty() {
        return Err(Error::new("a property in this template has no name").hint("write \\% for a percent sign"));
    }
    let from: Vec<&str> = from.split(',').collect();
    let given = |index: usize, absent| from.get(index).copied().unwrap_or(absent);
    match from[0] {
        "R" => {
            let unended = || Error::new("a regex in this template never ends").hint("add --end after it");
            let regex;
            (regex, rest) = rest.split_once("--end").ok_or_else(unended)?;
            next_part(&mut rest)?;
            let (group, nth) = (number(given(2, "0"))?, number(given(4, "0"))?);
            let (syntax, no_match) = (regex_syntax(given(1, "BRE"))?, given(3, "DFLT").to_owned());
            item.piece = Some(Piece::Regex { text: regex.to_owned(), syntax, group, nth, no_match });
        }
        "F" => {
            let to = next_part(&mut rest)?;
            let ((field, to), code) = (to.split_once(',').unwrap_or((to, "")), given(1, "9"));
            let (separator, in_runs) = (number(code.trim_end_matches('+'))?, code.ends_with('+'));
            item.piece = Some(Piece::Field { number: number(field)?, separator, in_runs });
            (item.from, item.to) = (position(given(2, ""))?, position(to)?);
        }
        _ => (item.from, item.to) = (position(&from.join(","))?, position(next_part(&mut rest)?)?),
    }
    let options = next_part(&mut rest)?.split(',').filter(|option| !option.is_empty());
    item.options = options.map(str::to_ascii_lowercase).collect();
    // rsyslog swaps positions that are out of order, even where the second is left out.
    if (item.from > item.to) != item.has("pos-end-relative") {
        (item.from, item.to) = (item.to, item.from);
    }
    let (out_name, rest) = rest.split_once('%').ok_or_else(unclosed)?;
    item.out_name = Some(out_name.to_owned()).filter(|name| !name.is_empty());
    Ok((item, rest))
}

fn unclosed() -> Error {
    Error::new("a `%` in this template is never closed").hint("write \\% for a percent sign")
}

/// Takes the text up to the next colon, and the colon. It stops before a `%`, so the parts after that are empty.
fn next_part<'a>(rest: &mut &'a str) -> Result<&'a str> {
    let (part, after) = rest.split_at(rest.find([':', '%']).ok_or_else(unclosed)?);
    *rest = after.strip_prefix(':').unwrap_or(after);
    Ok(part)
}

fn number<T: FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| {
        let hint = "use positions such as 2:$, a field such as F,32:3, or a regex such as R,ERE,1,BLANK:(a+)--end";
        Error::new(format!("{text:?} in this template is not a number")).hint(hint)
    })
}

fn position(text: &str) -> Result<i64> {
    match text {
        "" => Ok(0),
        "$" => Ok(END),
        _ => number::<u32>(text).map(i64::from),
    }
}

fn regex_syntax(name: &str) -> Result<Syntax> {
    match name.to_ascii_uppercase().as_str() {
        "BRE" => Ok(Syntax::Basic),
        "ERE" => Ok(Syntax::Extended),
        _ => Err(Error::new(format!("`{name}` is not a kind of regex")).hint("use BRE or ERE")),
    }
}

/// Starts before the `{`.
pub(super) fn read_list(scanner: &mut Scanner, notes: &mut Translation) -> Result<Vec<Entry>> {
    tokens::expect(scanner, "{")?;
    let mut entries = Vec::new();
    while !tokens::take(scanner, "}")? {
        let start = scanner.at;
        let kind = tokens::name(scanner).to_ascii_lowercase();
        tokens::expect(scanner, "(")?;
        let params = Params::read(scanner, start)?;
        entries.push(match kind.as_str() {
            "constant" => Entry::Text(constant(&params)?),
            "property" => Entry::Property(list_property(&params)?),
            _ => return Err(params.origin.refuse(format!("a list cannot hold `{kind}`"), "use constant or property")),
        });
        params.finish("", notes)?;
    }
    Ok(entries)
}

fn constant(params: &Params) -> Result<String> {
    let value = params.get("value").map_or_else(|| params.required("value"), Ok)?.text();
    params.get("outname");
    if !choice(params, "format", &[("jsonf", true)])? {
        return Ok(value.to_owned());
    }
    let quoted = |text: &str| {
        let mut json = Vec::new();
        ringlog_syslog::Value::text(text.as_bytes()).write_spaced_json(&mut json);
        String::from_utf8_lossy(&json).into_owned()
    };
    Ok(format!("{}: {}", quoted(params.required("outname")?.text()), quoted(value)))
}

fn list_property(params: &Params) -> Result<Item> {
    let valued = |(name, before, after): &(&str, &str, &str)| Some(format!("{before}{}{after}", params.text(name)?));
    let mut options: Vec<String> = LIST_OPTIONS.iter().filter_map(valued).map(|it| it.to_ascii_lowercase()).collect();
    for (name, option) in LIST_SWITCHES {
        options.extend(params.is_on(name)?.then(|| option.to_owned()));
    }
    let position = |name| params.parsed::<i32>(name, "write a whole number").map(|it| it.unwrap_or(0).into());
    let datatypes = [
        ("string", Datatype::String),
        ("number", Datatype::Number),
        ("bool", Datatype::Bool),
        ("auto", Datatype::Auto),
    ];
    Ok(Item {
        name: params.required("name")?.text().to_owned(),
        piece: list_piece(params)?,
        from: position("position.from")?,
        to: position("position.to")?,
        options,
        out_name: params.text("outname").map(str::to_owned),
        datatype: choice(params, "datatype", &datatypes)?,
        on_empty: choice(
            params,
            "onEmpty",
            &[("keep", OnEmpty::Keep), ("skip", OnEmpty::Skip), ("null", OnEmpty::Null)],
        )?,
    })
}

/// As in rsyslog, a field comes before a regex.
fn list_piece(params: &Params) -> Result<Option<Piece>> {
    let separator = params.number("field.delimiter")?.unwrap_or(TAB);
    let field = params.number("field.number")?.map(|number| Piece::Field { number, separator, in_runs: false });
    let syntax = regex_syntax(params.text("regex.type").unwrap_or("BRE")).map_err(|it| params.origin.blame(it))?;
    let (group, nth) = (params.number("regex.submatch")?.unwrap_or(0), params.number("regex.match")?.unwrap_or(0));
    let no_match = params.text("regex.nomatchmode").unwrap_or("DFLT").to_owned();
    let regex = params.text("regex.expression").map(str::to_owned);
    Ok(field.or(regex.map(|text| Piece::Regex { text, syntax, group, nth, no_match })))
}

fn choice<T: Copy + Default>(params: &Params, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let Some(param) = params.get(name) else { return Ok(T::default()) };
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(param.text()));
    let words = Vec::from_iter(choices.iter().map(|(word, _)| *word));
    found.map(|(_, value)| *value).ok_or_else(|| param.bad_value(format!("use {}", words.join(" or "))))
}
