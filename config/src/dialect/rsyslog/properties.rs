//! rsyslog's properties, as fields.

use ringlog_syslog::{Condition, Field};

use crate::dialect::PropertyFilter;
use crate::error::{Error, Result, suggest};
use crate::machine::{Machine, ThisMachine};

pub(super) struct Property {
    name: &'static str,
    pub field: Field,
    /// Its name in a template, with the options that make it look as in rsyslog.
    pub placeholder: &'static str,
}

const fn property(name: &'static str, field: Field, placeholder: &'static str) -> Property {
    Property { name, field, placeholder }
}

static PROPERTIES: [Property; 26] = [
    property("msg", Field::SpacedMsg, "spaced_msg"),
    property("rawmsg", Field::Raw, "raw"),
    property("hostname", Field::Host, "host"),
    property("source", Field::Host, "host"),
    property("fromhost", Field::FromHost, "from_host"),
    property("fromhost-ip", Field::FromHostIp, "from_host_ip"),
    property("syslogtag", Field::Tag, "tag"),
    property("programname", Field::Program, "program"),
    property("app-name", Field::Program, "program:nil"),
    property("procid", Field::Pid, "pid:nil"),
    property("msgid", Field::Msgid, "msgid:nil"),
    property("structured-data", Field::StructuredData, "sd:nil"),
    property("protocol-version", Field::Version, "version"),
    property("pri", Field::Pri, "pri"),
    property("pri-text", Field::PriText, "pri_text"),
    property("syslogfacility", Field::FacilityCode, "facility_code"),
    property("syslogfacility-text", Field::Facility, "facility"),
    property("syslogseverity", Field::SeverityCode, "severity_code"),
    property("syslogseverity-text", Field::Severity, "severity"),
    property("syslogpriority", Field::SeverityCode, "severity_code"),
    property("syslogpriority-text", Field::Severity, "severity"),
    property("timestamp", Field::Time, "time"),
    property("timereported", Field::Time, "time"),
    property("timegenerated", Field::Received, "received"),
    property("inputname", Field::Input, "input"),
    property("!metadata!filename", Field::File, "file"),
];

/// A hint offers only the properties that are usable where this one stands.
pub(super) fn find(name: &str, is_usable: fn(&Field) -> bool) -> Result<&'static Property> {
    let name = name.to_ascii_lowercase();
    let name = name.strip_prefix('$').filter(|rest| rest.starts_with('!')).unwrap_or(&name);
    PROPERTIES.iter().find(|property| property.name == name).ok_or_else(|| {
        match name.trim_start_matches('$').starts_with(['!', '.', '/']) {
            true => Error::new("variables are not supported").hint("use the message's own properties"),
            false => Error::new(format!("the property `{name}` is not supported"))
                .hint(suggest(name, PROPERTIES.iter().filter(|it| is_usable(&it.field)).map(|it| it.name))),
        }
    })
}

/// The property for a filter.
pub(super) fn find_testable(name: &str) -> Result<&'static Property> {
    let is_testable = |field: &Field| !matches!(field, Field::Time | Field::Received);
    let property = find(name, is_testable)?;
    if !is_testable(&property.field) {
        return Err(Error::new("a filter cannot test a time").hint("put the date into a dynamic file's name instead"));
    }
    Ok(property)
}

impl Property {
    /// The field's value where rsyslog's property has `value`. rsyslog has `-` for some that are missing.
    pub fn own_value(&self, value: String) -> String {
        if value == "-" && self.placeholder.ends_with(":nil") { String::new() } else { value }
    }
}

/// `$myhostname`.
pub(super) fn own_hostname() -> String {
    ThisMachine::default().hostname().split('.').next().unwrap_or_default().to_owned()
}

pub(super) fn filter_condition(filter: &PropertyFilter) -> Result<Condition> {
    let property = find_testable(&filter.property).map_err(|error| filter.origin.blame(error))?;
    // A backslash makes whatever follows it plain, and is itself dropped.
    let value = filter.value.split("\\\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join("\\");
    filter.condition(property.field.clone(), property.own_value(value))
}
