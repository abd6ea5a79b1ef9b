//! rsyslog's properties and variables, as fields.

use ringlog_syslog::{Condition, Field, FieldPath, Scope, Template};

use super::script::Script;
use crate::dialect::PropertyFilter;
use crate::error::{Error, Result, suggest};
use crate::machine::{Machine, ThisMachine};

const FIELDS: [(&str, Field); 28] = [
    ("msg", Field::SpacedMsg),
    ("rawmsg", Field::Raw),
    ("rawmsg-after-pri", Field::RawAfterPri),
    ("hostname", Field::Host),
    ("source", Field::Host),
    ("fromhost", Field::FromHost),
    ("fromhost-ip", Field::FromHostIp),
    ("syslogtag", Field::Tag),
    ("programname", Field::Program),
    ("app-name", Field::AppName),
    ("procid", Field::PidOrNil),
    ("msgid", Field::MsgidOrNil),
    ("structured-data", Field::SdOrNil),
    ("protocol-version", Field::Version),
    ("pri", Field::Pri),
    ("pri-text", Field::PriText),
    ("syslogfacility", Field::FacilityCode),
    ("syslogfacility-text", Field::Facility),
    ("syslogseverity", Field::SeverityCode),
    ("syslogseverity-text", Field::Severity),
    ("syslogpriority", Field::SeverityCode),
    ("syslogpriority-text", Field::Severity),
    ("timestamp", Field::Time),
    ("timereported", Field::Time),
    ("timegenerated", Field::Received),
    ("inputname", Field::Input),
    ("parsesuccess", Field::ParseSuccess),
    ("uuid", Field::Digest),
];
/// Forms of the time of receipt. Each is also known with `-utc` after it.
const CLOCK: [(&str, &str); 10] = [
    ("$now", "date"),
    ("$year", "year"),
    ("$month", "month"),
    ("$day", "day"),
    ("$hour", "hour"),
    ("$minute", "minute"),
    ("$hhour", "half_hour"),
    ("$qhour", "quarter_hour"),
    ("$wday", "weekday"),
    ("$now-unixtimestamp", "unix"),
];
const OTHERS: [&str; 4] = ["iut", "jsonmesg", "$myhostname", "$bom"];
/// The properties in `jsonmesg`, in its order.
const IN_JSON_MESSAGE: &str = "msg rawmsg timereported hostname syslogtag inputname fromhost fromhost-ip pri \
    syslogfacility syslogseverity timegenerated programname protocol-version structured-data app-name procid msgid";

/// What a property is in an expression.
pub(super) enum Property {
    Field(Field),
    Template(Template),
    Text(String),
}

/// What a property is in a template.
pub(super) enum Source {
    Field(Field),
    /// A field, with the options that make it the property.
    Shown(Field, Vec<String>),
    Text(String),
    JsonMessage,
}

/// `name` is `!a!b[2]`, `.a` or `/a`, with or without a `$` before it. None for any other name.
pub(super) fn variable(script: &Script, name: &str) -> Result<Option<FieldPath>> {
    let mut letters = name.strip_prefix('$').unwrap_or(name).chars();
    let scope = match letters.next() {
        Some('!') => Scope::Message,
        Some('.') => Scope::Variable,
        Some('/') => Scope::Global,
        _ => return Ok(None),
    };
    if letters.as_str().ends_with('!') {
        return Err(Error::new(format!("the variable `{name}` ends in `!`")).hint("add a name, or remove the `!`"));
    }
    let names: Vec<&str> = letters.as_str().split('!').filter(|name| !name.is_empty()).flat_map(with_index).collect();
    let ignores_case = !names.is_empty() && ignores_case(script)?;
    Ok(Some(FieldPath::new(scope, names, ignores_case)?))
}

/// Likewise for one that is changed, where letter case matters even to a merge into the whole tree.
pub(super) fn target(script: &Script, name: &str) -> Result<Option<FieldPath>> {
    match variable(script, name)? {
        Some(path) if path.depth() == 0 => Ok(Some(FieldPath::new(path.scope(), [], ignores_case(script)?)?)),
        other => Ok(other),
    }
}

pub(super) fn ignores_case(script: &Script) -> Result<bool> {
    Ok(!script.globals.is_on("variables.caseSensitive")?)
}

/// `a[2]` is two names.
fn with_index(name: &str) -> Vec<&str> {
    match name.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
        Some((array, index)) if index.parse::<u32>().is_ok() => vec![array, index],
        _ => vec![name],
    }
}

pub(super) fn source(script: &Script, name: &str) -> Result<Source> {
    let lowered = name.to_ascii_lowercase();
    let (clock, zone) = lowered.strip_suffix("-utc").map_or((&*lowered, None), |clock| (clock, Some("utc")));
    let shown = |field, options: &[&str]| Source::Shown(field, options.iter().map(|&it| it.to_owned()).collect());
    Ok(match lowered.strip_prefix('$').filter(|rest| rest.starts_with('!')).unwrap_or(&lowered) {
        "iut" => Source::Text("1".to_owned()),
        "jsonmesg" => Source::JsonMessage,
        "$myhostname" => Source::Text(own_hostname(script)?),
        "$bom" => Source::Text("\u{feff}".to_owned()),
        "$uptime" => {
            let error =
                Error::new("`$uptime` is not supported, since a record must give the same line after a restart");
            return Err(error.hint("use $now-unixtimestamp"));
        }
        "!all-json" => shown(Field::Named(FieldPath::all()), &["spaced", "default='{}'"]),
        "!all-json-plain" => shown(Field::Named(FieldPath::all()), &["unspaced", "default='{}'"]),
        "!metadata!filename" if script.modules.contains_key("imfile") => Source::Field(Field::File),
        _ if let Some((_, form)) = CLOCK.iter().find(|(known, _)| *known == clock) => {
            shown(Field::Received, &[&[*form], zone.as_slice()].concat())
        }
        _ if let Some(path) = variable(script, name)? => Source::Field(Field::Named(path)),
        _ => Source::Field(field(&lowered)?),
    })
}

/// One of the message's own properties.
fn field(name: &str) -> Result<Field> {
    let found = FIELDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, field)| field.clone()).ok_or_else(|| {
        let known = FIELDS.iter().map(|(name, _)| *name).chain(CLOCK.map(|(name, _)| name)).chain(OTHERS);
        Error::new(format!("the property `{name}` is not supported")).hint(suggest(name, known))
    })
}

impl Source {
    /// In ringlogd's syntax. For a time, `options` begin with its form.
    pub fn in_template(&self, script: &Script, options: &[String]) -> Result<String> {
        let (name, own) = match self {
            Self::Text(text) if options.is_empty() => return Ok(literal(text)),
            Self::JsonMessage if options.is_empty() => return json_message(script),
            Self::JsonMessage => {
                return Err(Error::new("`jsonmesg` takes no options").hint("set a variable to it first"));
            }
            Self::Text(text) => (Template::quoted(text), Vec::new()),
            Self::Shown(field, own) => (field.placeholder(), own.clone()),
            Self::Field(field @ Field::Named(_)) => (field.placeholder(), vec!["spaced".to_owned()]),
            Self::Field(field @ Field::Input) => {
                let pair = |(ours, theirs): &(String, String)| [ours, theirs].map(|it| Template::quoted(it)).join("=");
                (field.placeholder(), script.input_names.iter().map(|names| format!("map={}", pair(names))).collect())
            }
            Self::Field(field) => (field.placeholder(), Vec::new()),
        };
        let options = [&own, options].concat().join(",");
        Ok(if options.is_empty() { format!("{{{name}}}") } else { format!("{{{name}:{options}}}") })
    }

    pub fn is_time(&self) -> bool {
        matches!(self, Self::Field(Field::Time | Field::Received))
    }
}

/// The template that gives `text`.
pub(super) fn literal(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

fn json_message(script: &Script) -> Result<String> {
    let member = |name| {
        let source = source(script, name)?;
        let escaping = Vec::from_iter((!source.is_time()).then(|| "rsyslog_json".to_owned()));
        Ok(format!("\"{name}\": \"{}\", ", source.in_template(script, &escaping)?))
    };
    let members = IN_JSON_MESSAGE.split(' ').map(member).collect::<Result<String>>()?;
    Ok(format!("{{{{ {members}\"uuid\": null, \"$!\": {{.:spaced,default='null'}} }}}}"))
}

/// `name` is what follows the first `$` in an expression. `inputname` gives ringlogd's name for the input.
pub(super) fn value(script: &Script, name: &str) -> Result<Property> {
    let source = source(script, name)?;
    let form = Vec::from_iter(source.is_time().then(|| "rfc3164".to_owned()));
    Ok(match source {
        Source::Text(text) => Property::Text(text),
        Source::Field(field) if form.is_empty() => Property::Field(field),
        _ => Property::Template(source.in_template(script, &form)?.parse()?),
    })
}

/// rsyslog's `inputname`.
pub(super) fn input_name(script: &Script) -> Result<Template> {
    Ok(Source::Field(Field::Input).in_template(script, &[])?.parse()?)
}

/// How the property differs from rsyslog's, if it does.
pub(super) fn difference(name: &str) -> Option<&'static str> {
    name.eq_ignore_ascii_case("uuid").then_some(
        "`uuid` is worked out from the message, so that it is the same after a restart; \
         equal messages that one sender delivers at once share it",
    )
}

fn own_hostname(script: &Script) -> Result<String> {
    let (full, keeps_domain) = (ThisMachine::default().hostname(), script.globals.is_on("preserveFQDN")?);
    let usual = if keeps_domain { &full } else { full.split('.').next().unwrap_or_default() };
    Ok(script.globals.text("localHostname").unwrap_or(usual).to_owned())
}

pub(super) fn filter_condition(script: &Script, filter: &PropertyFilter) -> Result<Condition> {
    let Property::Field(field) = value(script, &filter.property).map_err(|error| filter.origin.blame(error))? else {
        let fault = format!("a property filter cannot test `{}`", filter.property);
        return Err(filter.origin.refuse(fault, "test it in an `if`"));
    };
    // A backslash makes whatever follows it plain, and is itself dropped.
    let value = filter.value.split("\\\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join("\\");
    filter.condition(field, value)
}
