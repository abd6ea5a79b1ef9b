//! What an input tells the parser.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::escape::Escape;
use super::syslog_ng::{HeaderForm, SyslogNgHeader};
use crate::pattern::Pattern;
use crate::priority::{Facility, Severity};
use crate::record::MAX_NAME_BYTES;
use crate::setting::{SettingError, refusal, serde_checked};

/// How one input's messages are read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct ParseSettings {
    /// For messages that have no PRI.
    pub facility: Option<Facility>,
    /// For messages that have no PRI.
    pub severity: Option<Severity>,
    /// For messages that have no tag.
    pub tag: Option<String>,
    /// For messages that name no host. On a local input it replaces the machine's name.
    pub hostname: Option<String>,
    /// The whole line is the text, byte for byte.
    pub unparsed: bool,
    /// In a BSD header, the first word after the time is the host and the next is the tag, as in rsyslog.
    pub header_by_position: bool,
    /// The header is read as in syslog-ng. `keep_hostname` and `keep_timestamp` then count on the network too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_as_syslog_ng: Option<SyslogNgHeader>,
    /// The senders are on this machine: messages are stamped on receipt and get its name.
    pub local: bool,
    /// On a local input, keep the host that a message names.
    pub keep_hostname: bool,
    /// On a local input, keep the time that a message gives.
    pub keep_timestamp: bool,
    /// The senders' zone, for times that name none: `Europe/Paris`, `UTC` or `+05:30`.
    pub timezone: Option<String>,
    /// Replace the process id that a message claims with the kernel's.
    pub pid_from_sender: bool,
    /// Escape control characters before parsing.
    pub escape: Option<Escape>,
    /// A message that its escapes make longer than this is cut.
    pub max_escaped_bytes: usize,
    /// A `/` does not end the field `Program`.
    pub slash_in_program: bool,
    /// The messages are made of entries of systemd's journal, and carry their fields.
    pub journal: bool,
}

impl ParseSettings {
    pub(crate) fn reads_priority(&self) -> bool {
        !self.unparsed && self.header_as_syslog_ng.as_ref().is_none_or(|header| header.form != HeaderForm::Absent)
    }

    /// So that no message has to wait for a regex to be compiled.
    pub(super) fn compiled(mut self) -> Self {
        self.header_as_syslog_ng.iter_mut().flat_map(|header| &mut header.bad_host).for_each(Pattern::prepare);
        self
    }

    /// Checks what the types cannot. Code that builds settings without deserialising them calls this.
    pub fn check(&self) -> Result<(), SettingError> {
        for (key, name) in [("tag", &self.tag), ("hostname", &self.hostname)] {
            let Some(name) = name else { continue };
            if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
                return Err(refusal!(
                    "{key} {name:?} must be at most {MAX_NAME_BYTES} bytes, with no control character"
                ));
            }
        }
        if self.header_as_syslog_ng.is_some() && (self.unparsed || self.header_by_position) {
            return Err(refusal!("header_as_syslog_ng cannot go with unparsed or header_by_position; remove one"));
        }
        if self.escape.as_ref().and_then(|escape| escape.prefix).is_some_and(char::is_control) {
            return Err(refusal!("the prefix of an escape cannot be a control character; use one such as '#'"));
        }
        self.timezone.as_deref().map(time_zone).transpose().map(drop)
    }
}

serde_checked!(ParseSettings);

/// The zone with this name in the system's database, or with this fixed offset.
pub fn time_zone(name: &str) -> Result<TimeZone, SettingError> {
    let look_up = || jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
    // The list of zones is cached, and this one may have been installed since.
    look_up().inspect_err(|_| jiff::tz::db().reset()).or_else(|_| look_up()).map_err(|error| {
        refusal!("time zone {name:?} is not known ({error}); use a name such as \"Europe/Paris\" or an offset such as \"+05:30\"")
    })
}
