//! Templates: `%property:from:to:options%` becomes `{field:options}`.

use ringlog_syslog::{Field, Template};

use super::params::{Param, Params};
use super::script::Script;
use super::{properties, tokens};
use crate::dialect::{Scanner, Translation};
use crate::error::{Error, Origin, Result, suggest};

const BUILT_IN: [&str; 6] = [
    "RSYSLOG_FileFormat",
    "RSYSLOG_TraditionalFileFormat",
    "RSYSLOG_SysklogdFileFormat",
    "RSYSLOG_ForwardFormat",
    "RSYSLOG_TraditionalForwardFormat",
    "RSYSLOG_SyslogProtocol23Format",
];
const TIME_FORMS: &str = "rfc3339 micros rfc3164 mysql pgsql year month day hour minute second subseconds utc";
/// The parameters of a list's `property()`, and what each puts before its value to give a string's option.
const LIST_OPTIONS: [(&str, &str); 5] = [
    ("dateFormat", "date-"),
    ("format", ""),
    ("caseConversion", ""),
    ("securePath", "secpath-"),
    ("controlCharacters", "cc-"),
];
const LIST_SWITCHES: [(&str, &str); 4] = [
    ("spIfNo1stSp", "sp-if-no-1st-sp"),
    ("dropLastLf", "drop-last-lf"),
    ("compressSpace", "compressspace"),
    ("date.inUTC", "date-utc"),
];

/// A template as written. It is translated only if an action uses it.
pub(super) struct Definition {
    /// In the syntax of a string, with `%%` for a plain `%`.
    text: String,
    /// `json`, `sql` and the like, which apply to every property.
    escaping: Option<String>,
    origin: Origin,
}

impl Definition {
    /// Starts after `$template`.
    pub fn read_directive(scanner: &mut Scanner, start: usize) -> Result<(String, Self)> {
        let name = scanner.take_while(|letter| letter != ',' && !letter.is_whitespace());
        tokens::expect(scanner, ",")?;
        scanner.skip_spaces();
        let text = unescape_directive(&scanner.quoted('"')?);
        let option = scanner.take_while(|letter| letter != '#').trim_matches([',', ' ', '\t']).to_ascii_lowercase();
        let escaping = Some(option).filter(|option| !option.is_empty());
        Ok((name, Definition { text, escaping, origin: scanner.since(start) }))
    }

    /// Starts after `template(...)`.
    pub fn read_object(scanner: &mut Scanner, params: &Params, notes: &mut Translation) -> Result<(String, Self)> {
        let kind = params.required("type")?;
        let text = match kind.text() {
            "string" => params.required("string")?.text().to_owned(),
            "list" => read_list(scanner, notes)?,
            _ => return Err(kind.bad_value("use a string or a list")),
        };
        let mut escaping = None;
        for option in ["json", "jsonf", "sql", "stdsql"] {
            escaping = params.is_on(&format!("option.{option}"))?.then(|| option.to_owned()).or(escaping);
        }
        let name = params.required("name")?.text().to_owned();
        params.finish("option.casesensitive", notes)?;
        Ok((name, Definition { text, escaping, origin: params.origin.clone() }))
    }

    /// In ringlogd's syntax.
    fn translate(&self, escapes_tab: bool) -> Result<String> {
        if let Some(option) = self.escaping.as_ref().filter(|option| *option != "json") {
            let error = Error::new(format!("the template option `{option}` is not supported"));
            return Err(error.hint("use a string template, with `json` on each property that needs escaping"));
        }
        let parts: Vec<&str> = self.text.split('%').collect();
        if parts.len().is_multiple_of(2) {
            return Err(Error::new("a `%` in this template is never closed").hint("write \\% for a percent sign"));
        }
        let piece = |(index, part): (usize, &&str)| match *part {
            _ if index.is_multiple_of(2) => Ok(part.replace('{', "{{").replace('}', "}}")),
            "" => Ok("%".to_owned()),
            _ => placeholder(part, escapes_tab, self.escaping.is_some()),
        };
        parts.iter().enumerate().map(piece).collect()
    }
}

fn unescape_directive(text: &str) -> String {
    let (mut letters, mut out) = (text.chars(), String::new());
    while let Some(letter) = letters.next() {
        match if letter == '\\' { letters.next() } else { None } {
            None => out.push(letter),
            Some('n') => out.push('\n'),
            Some('r') => out.push('\r'),
            Some('7') => out.push('\x07'),
            Some('%') => out.push_str("%%"),
            Some(other) => out.push(other),
        }
    }
    out
}

/// Gives the string template that means the same.
fn read_list(scanner: &mut Scanner, notes: &mut Translation) -> Result<String> {
    tokens::expect(scanner, "{")?;
    let mut text = String::new();
    while !tokens::take(scanner, "}")? {
        let start = scanner.at;
        let is_constant = tokens::name(scanner).eq_ignore_ascii_case("constant");
        tokens::expect(scanner, "(")?;
        let params = Params::read(scanner, start)?;
        text +=
            &if is_constant { params.required("value")?.text().replace('%', "%%") } else { list_property(&params)? };
        params.get("outname");
        params.finish("", notes)?;
    }
    Ok(text)
}

fn list_property(params: &Params) -> Result<String> {
    let valued = LIST_OPTIONS.iter().filter_map(|(name, prefix)| Some(format!("{prefix}{}", params.text(name)?)));
    let mut options: Vec<String> = valued.collect();
    for (name, option) in LIST_SWITCHES {
        options.extend(params.is_on(name)?.then(|| option.to_owned()));
    }
    let text = |name| params.text(name).unwrap_or_default();
    let range = match params.text("field.number") {
        Some(number) => format!("F,{}:{number}", params.text("field.delimiter").unwrap_or("9")),
        None => format!("{}:{}", text("position.from"), text("position.to")),
    };
    Ok(format!("%{}:{range}:{}:{}%", params.required("name")?.text(), options.join(","), text("outname")))
}

fn placeholder(inside: &str, escapes_tab: bool, is_json: bool) -> Result<String> {
    let mut parts = inside.split(':');
    let [name, from, to, options, out_name] = std::array::from_fn(|_| parts.next().unwrap_or_default());
    let options = options.to_ascii_lowercase();
    let lowered = name.to_ascii_lowercase();
    let (system, is_utc) = lowered.strip_suffix("-utc").map_or((&*lowered, false), |system| (system, true));
    let clock = |part: &str| if is_utc { format!("received:{part},utc") } else { part.to_owned() };
    let (start, mut edits) = match system {
        "$myhostname" => return Ok(properties::own_hostname()),
        "$bom" => return Ok("\u{feff}".to_owned()),
        "$now" => (clock("date"), Vec::new()),
        "$year" | "$month" | "$day" | "$hour" | "$minute" => (clock(&system[1..]), Vec::new()),
        _ => message_property(name, &options, escapes_tab)?,
    };
    edits.extend(range(from, to)?);
    // In UTC, rsyslog always writes six digits of fraction.
    let options = if options.contains("date-utc") { options.replace("date-rfc3339", "date-micros") } else { options };
    for option in options.split(',').filter(|option| !option.is_empty()) {
        edits.extend(edit(option)?);
    }
    edits.extend(is_json.then(|| "json".to_owned()));
    // rsyslog escapes last, in whatever order the options stand.
    edits.sort_by_key(|edit| edit == "json" || edit == "csv");
    edits.dedup();
    let separator = if start.contains(':') { "," } else { ":" };
    let edits = if edits.is_empty() { String::new() } else { separator.to_owned() + &edits.join(",") };
    let placeholder = format!("{{{start}{edits}}}");
    let key = if out_name.is_empty() { name } else { out_name };
    Ok(if options.contains("jsonf") { format!("\"{key}\":\"{placeholder}\"") } else { placeholder })
}

fn message_property(name: &str, options: &str, escapes_tab: bool) -> Result<(String, Vec<String>)> {
    let property = properties::find(name, |field| *field != Field::Input)?;
    let has_time_form = options.split(',').any(|option| option.starts_with("date-") && option != "date-utc");
    let first_edit = match property.field {
        Field::SpacedMsg | Field::Raw if escapes_tab => Some("escape_tab"),
        Field::Time | Field::Received if !has_time_form => Some("rfc3164"),
        Field::Input => {
            let error = Error::new("a template cannot write `inputname`");
            return Err(error.hint("test $inputname in an `if`, and give each branch its own template"));
        }
        _ => None,
    };
    Ok((property.placeholder.to_owned(), Vec::from_iter(first_edit.map(str::to_owned))))
}

fn range(from: &str, to: &str) -> Result<Option<String>> {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let to = if to == "$" { "" } else { to };
    Ok(Some(match from.strip_prefix('F').map(|code| code.strip_prefix(',').unwrap_or("9")) {
        None if from.is_empty() && to.is_empty() => return Ok(None),
        None if is_number(from) && is_number(to) => format!("{}..{to}", from.trim_start_matches('0')),
        Some(code) if is_number(code) && is_number(to) => format!("part={to}/{code}"),
        _ => {
            let error = Error::new(format!("the range `{from}:{to}` is not supported"));
            return Err(error.hint("use positions such as 2:$, or a field such as F,32:3; a regex cannot extract text"));
        }
    }))
}

fn edit(option: &str) -> Result<Option<String>> {
    let own = match option {
        "uppercase" | "upper" => "upper",
        "lowercase" | "lower" => "lower",
        "compressspace" => "compress_space",
        "jsonf" => "json",
        "date-unixtimestamp" => "unix",
        "json" | "csv" | "drop-last-lf" | "sp-if-no-1st-sp" | "secpath-drop" | "secpath-replace" => option,
        // rsyslog has escaped control characters on receipt, so these find none.
        "escape-cc" | "space-cc" | "drop-cc" | "cc-escape" | "cc-space" | "cc-drop" => return Ok(None),
        _ if let Some(form) = TIME_FORMS.split(' ').find(|&form| option.strip_prefix("date-") == Some(form)) => form,
        _ => {
            let error = Error::new(format!("the template option `{option}` is not supported"));
            return Err(error.hint("remove it; docs/migrating.md lists the options"));
        }
    };
    Ok(Some(own.replace('-', "_")))
}

fn definition<'a>(script: &'a Script, name: &Param) -> Result<&'a Definition> {
    script.templates.get(name.text()).ok_or_else(|| {
        if name.text().eq_ignore_ascii_case("RSYSLOG_DebugFormat") {
            let hint = "use %rawmsg% in a template; `ringlogctl route` shows how a message is read";
            return name.origin.refuse("RSYSLOG_DebugFormat is not supported", hint);
        }
        let mut known: Vec<&str> = script.templates.keys().map(String::as_str).chain(BUILT_IN).collect();
        known.sort();
        name.origin.refuse(format!("there is no template {:?}", name.text()), suggest(name.text(), known))
    })
}

/// The template of this name, for lines.
pub(super) fn for_lines(script: &Script, name: &Param) -> Result<Template> {
    let globals = &script.globals;
    let escapes_tab = globals.switch("parser.escapeControlCharacterTab")? != Some(false)
        && globals.switch("parser.escapeControlCharactersOnReceive")? != Some(false);
    match Template::rsyslog_builtin(name.text()) {
        Some(template) if escapes_tab => Ok(template),
        Some(template) => Ok(template.to_string().replace(":escape_tab", "").parse()?),
        None => {
            let definition = definition(script, name)?;
            let text = definition.translate(escapes_tab).map_err(|error| definition.origin.blame(error))?;
            text.strip_suffix('\n').unwrap_or(&text).parse().map_err(|error| definition.origin.blame(error))
        }
    }
}

/// The template of this name, for a dynamic file's path.
pub(super) fn for_path(script: &Script, name: &Param) -> Result<String> {
    let definition = definition(script, name)?;
    definition.translate(false).map_err(|error| definition.origin.blame(error))
}
