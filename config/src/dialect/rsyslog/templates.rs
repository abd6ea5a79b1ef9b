//! Templates: their definitions, and their translation into ringlogd's syntax where an action uses one.

use std::cell::RefCell;

use ringlog_syslog::Template;

use super::params::{Param, Params};
use super::properties::literal;
use super::script::Script;
use super::template_item::{Item, Style};
use super::template_syntax::{self, Entry};
use super::tokens;
use crate::dialect::{Scanner, Translation};
use crate::error::{Error, Origin, Result, suggest};

const PROTOCOL_23: &str = "RSYSLOG_SyslogProtocol23Format";
const RFC_5424: &str = "RSYSLOG_SyslogRFC5424Format";
const DEBUG: &str = "RSYSLOG_DebugFormat";
/// As in rsyslog, the space keeps it apart from a config's own templates.
pub(super) const STD_JSON: &str = " StdJSONFmt";
const STD_JSON_TEXT: &str = concat!(
    r#"{"message":"%msg:::json%","fromhost":"%HOSTNAME:::json%","facility":"%syslogfacility-text%","#,
    r#""priority":"%syslogpriority-text%","timereported":"%timereported:::date-rfc3339%","#,
    r#""timegenerated":"%timegenerated:::date-rfc3339%"}"#,
);
/// Each with whether it ends in a newline.
const BUILT_IN: [(&str, bool); 8] = [
    ("RSYSLOG_FileFormat", true),
    ("RSYSLOG_TraditionalFileFormat", true),
    ("RSYSLOG_SysklogdFileFormat", true),
    ("RSYSLOG_ForwardFormat", false),
    ("RSYSLOG_TraditionalForwardFormat", false),
    (PROTOCOL_23, true),
    (RFC_5424, false),
    (DEBUG, true),
];
const DEBUG_LINES: &str = "Debug line with all properties:\n\
    FROMHOST: '%fromhost%', fromhost-ip: '%fromhost-ip%', HOSTNAME: '%hostname%', PRI: %pri%,\n\
    syslogtag '%syslogtag%', programname: '%programname%', APP-NAME: '%app-name%', PROCID: '%procid%', MSGID: '%msgid%',\n\
    TIMESTAMP: '%timestamp%', STRUCTURED-DATA: '%structured-data%',\n\
    msg: '%msg%'\nescaped msg: '%msg:::drop-cc%'\ninputname: %inputname% rawmsg: '%rawmsg%'\n\
    $!:%$!%\n$.:%$.%\n$/:%$/%\n";
/// The options that escape every property, and ringlogd's for each.
const ESCAPINGS: [(&str, &str); 3] = [("sql", "sql"), ("stdsql", "std_sql"), ("json", "escape_quotes")];

/// A template as written. A fault in its text counts only if it is used.
pub(super) struct Definition {
    entries: Result<Vec<Entry>>,
    style: Style,
    /// `option.jsonf`: the entries are the members of an object.
    is_object: bool,
    origin: Origin,
    /// The differences from rsyslog that its uses have met.
    notes: RefCell<Vec<String>>,
}

impl Definition {
    fn new(entries: Result<Vec<Entry>>, origin: Origin) -> Self {
        Definition { entries, style: Style::default(), is_object: false, origin, notes: RefCell::default() }
    }

    /// Starts after `$template`.
    pub fn read_directive(scanner: &mut Scanner, start: usize) -> Result<(String, Self)> {
        let name = scanner.take_while(|letter| letter != ',' && !letter.is_whitespace());
        tokens::expect(scanner, ",")?;
        scanner.skip_spaces();
        if scanner.take("=") {
            let entries = vec![Entry::BuiltIn(tokens::name(scanner))];
            return Ok((name, Self::new(Ok(entries), scanner.since(start))));
        }
        if !scanner.take("\"") {
            return Err(scanner.here().refuse("expected text in quotes", "write \"text\""));
        }
        let line = scanner.take_while(|_| true);
        let read = template_syntax::read_directive(&line);
        let options = read.as_ref().map_or("", |(_, rest)| rest.split('#').next().unwrap_or_default());
        let mut definition = Self::new(read.map(|(entries, _)| entries), scanner.since(start));
        for option in options.to_ascii_lowercase().split([',', ' ', '\t', '\r']).filter(|option| !option.is_empty()) {
            match (option, ESCAPINGS.iter().find(|(name, _)| *name == option)) {
                (_, Some((_, own))) => definition.style.escaping = Some(own),
                ("nosql", _) => definition.style.escaping = None,
                ("casesensitive", _) => definition.style.keeps_case = true,
                _ => {
                    let error = Error::new(format!("`$template` has no option `{option}`"));
                    definition.entries = Err(error.hint("use sql, stdsql, json or casesensitive"));
                }
            }
        }
        Ok((name, definition))
    }

    /// Starts after `template(...)`.
    pub fn read_object(scanner: &mut Scanner, params: &Params, notes: &mut Translation) -> Result<(String, Self)> {
        let kind = params.required("type")?;
        let text = |name| params.required(name).map(|param| param.text().to_owned());
        let entries = match kind.text().to_ascii_lowercase().as_str() {
            "string" => template_syntax::read_string(&text("string")?),
            "list" => Ok(template_syntax::read_list(scanner, notes)?),
            "subtree" => Ok(vec![Entry::Property(Item { name: text("subtree")?, ..Item::default() })]),
            "plugin" => Ok(vec![Entry::BuiltIn(text("plugin")?)]),
            _ => return Err(kind.bad_value("use string, list, subtree or plugin")),
        };
        let mut definition = Self::new(entries, params.origin.clone());
        definition.style.keeps_case = params.is_on("option.caseSensitive")?;
        definition.is_object = params.is_on("option.jsonf")?;
        for (option, own) in ESCAPINGS {
            if params.is_on(&format!("option.{option}"))?
                && (definition.style.escaping.replace(own).is_some() || definition.is_object)
            {
                let hint = "keep one of option.sql, option.stdsql, option.json and option.jsonf";
                return Err(params.origin.refuse("this template has options that exclude each other", hint));
            }
        }
        let name = text("name")?;
        params.finish("", notes)?;
        Ok((name, definition))
    }

    /// In ringlogd's syntax, with any final newline.
    fn translate(&self, script: &Script, is_path: bool) -> Result<String> {
        let entries = self.entries.as_ref().map_err(Error::clone)?;
        let (mut out, mut has_member) = (String::new(), false);
        for entry in entries.iter().filter(|entry| !matches!(entry, Entry::Text(text) if text.is_empty())) {
            let is_member = !matches!(entry, Entry::Property(item) if !item.is_never_empty());
            // Beside an entry that may be empty, only the record tells whether a comma is due.
            let is_comma_due = self.is_object && !out.is_empty();
            let needs_comma = is_comma_due && !(has_member && is_member);
            out += if is_comma_due && !needs_comma { ", " } else { "" };
            out += &match entry {
                Entry::Text(text) if needs_comma => format!("{{{}:comma}}", Template::quoted(text)),
                Entry::Text(text) => literal(text),
                Entry::BuiltIn(name) => built_in(script, name, &self.origin)?.ok_or_else(|| unknown(name, []))?,
                Entry::Property(item) => {
                    self.notes.borrow_mut().extend(item.differences(script, is_path));
                    item.translate(script, self.style, needs_comma)?
                }
            };
            has_member |= is_member;
        }
        Ok(if self.is_object { format!("{{{{{out}}}}}\n") } else { out })
    }
}

/// With any final newline.
fn built_in(script: &Script, name: &str, origin: &Origin) -> Result<Option<String>> {
    let own = |text| Definition::new(template_syntax::read_string(text), origin.clone()).translate(script, false);
    if name == STD_JSON {
        return own(STD_JSON_TEXT).map(Some);
    }
    let Some(&(name, has_newline)) = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        return Ok(None);
    };
    let text = match Template::rsyslog_builtin(if name == RFC_5424 { PROTOCOL_23 } else { name }) {
        // The input has escaped what is to be escaped.
        Some(template) => template.to_string().replace(":escape_tab", ""),
        None => own(DEBUG_LINES)?,
    };
    Ok(Some(text + if has_newline { "\n" } else { "" }))
}

fn unknown<'a>(name: &str, defined: impl IntoIterator<Item = &'a str>) -> Error {
    let mut known: Vec<&str> = defined.into_iter().chain(BUILT_IN.map(|(name, _)| name)).collect();
    known.sort();
    Error::new(format!("there is no template {name:?}")).hint(suggest(name, known))
}

/// Also returns the line to blame for a fault in it.
fn translated<'a>(script: &'a Script, name: &str, used: &'a Origin, is_path: bool) -> Result<(String, &'a Origin)> {
    if let Some(text) = built_in(script, name, used)? {
        return Ok((text, used));
    }
    let missing = || used.blame(unknown(name, script.templates.keys().map(String::as_str)));
    let definition = script.templates.get(name).ok_or_else(missing)?;
    let text = definition.translate(script, is_path).map_err(|error| definition.origin.blame(error))?;
    Ok((text, &definition.origin))
}

/// The template that gives all of `text`. A [`Template`] ignores one final newline, so that is doubled.
fn exactly(text: &str, origin: &Origin) -> Result<Template> {
    format!("{text}{}", if text.ends_with('\n') { "\n" } else { "" }).parse().map_err(|error| origin.blame(error))
}

/// The template of this name, less its final newline.
pub(super) fn for_lines(script: &Script, name: &Param) -> Result<Template> {
    let (text, origin) = translated(script, name.text(), &name.origin, false)?;
    exactly(text.strip_suffix('\n').unwrap_or(&text), origin)
}

/// The template of this name with its final newline, as `exec_template` and a datagram have it.
pub(super) fn for_value(script: &Script, name: &str, origin: &Origin) -> Result<Template> {
    let (text, origin) = translated(script, name, origin, false)?;
    exactly(&text, origin)
}

/// The template of this name, for a dynamic file's path.
pub(super) fn for_path(script: &Script, name: &Param) -> Result<String> {
    translated(script, name.text(), &name.origin, true).map(|(text, _)| text)
}

pub(super) fn ends_in_newline(script: &Script, name: &Param) -> bool {
    translated(script, name.text(), &name.origin, false).is_ok_and(|(text, _)| text.ends_with('\n'))
}

/// Comes after every use of a template.
pub(super) fn add_notes(script: &Script, translation: &mut Translation) {
    let mut definitions = Vec::from_iter(script.templates.values());
    definitions.sort_by_key(|definition| (&definition.origin.file.path, definition.origin.span.start));
    for definition in definitions {
        definition.notes.take().iter().for_each(|note| translation.note(&definition.origin, note));
    }
}
