//! `global()` and the directives that stand for it.

use std::path::Path;

use ringlog_syslog::Escape;

use super::params::{Param, Params};
use super::script::Script;
use crate::dialect::{HOSTS_FILE, LARGEST_MESSAGE, Translation};
use crate::error::Result;
use crate::machine::{Machine, ThisMachine};
use crate::written::{Input, Interval, Senders, Size};

/// These bear only on an input, an action or a template, which has asked for them if there is one.
const ASKED_ELSEWHERE: &str = "umask allowedsender defaultnetstreamdriver defaultnetstreamdrivercafile \
    defaultnetstreamdrivercertfile defaultnetstreamdriverkeyfile \
    parser.permitslashinprogramname net.ipprotocol privdrop.group.name privdrop.group.id";
const TUNING: &str = "workdirectory debug.* abortonuncleanconfig abortonfailedqueuestartup action.report* \
    internalmsg.* processinternalmessages stdlog.* janitor.interval net.acl* net.permitaclwarning net.permitwarning \
    dropmsgswithmaliciousdnsptrrecords privdrop.group.keepsupplemental maxopenfiles oversizemsg.report \
    oversizemsg.errorfile reportchildprocessexits inputs.timeout.shutdown default.* shutdown.* reverselookup.* security.* \
    errormessagestostderr.* variables.casesensitive operatingstatefile libcapng.* parser.supportcompressionextension";
const SENDER_TIMEOUT: Interval = Interval::seconds(12 * 3600);
const ON: &[&str] = &["on", "yes", "true", "1"];
const OWNER: &str = "new files and omprog's programs get this user; ringlogd's own children run as the user ringlogd";
/// Settings that are accepted with a note: the name, the values that make no difference, and the difference.
#[rustfmt::skip]
const DIFFERENCES: &[(&str, &[&str], &str)] = &[
    ("privdrop.user.name", &[], OWNER),
    ("privdrop.user.id", &[], OWNER),
    ("parser.escapeControlCharactersOnReceive", ON, "outside JSON, control characters other than tab are still written in octal, so that a message is one line"),
    ("parser.dropTrailingLFOnReception", ON, "a message's final newline is always dropped"),
    ("rulesetParser", &["rsyslog.rfc5424", "rsyslog.rfc3164"], "a message is always read as RFC 5424, or else as RFC 3164"),
    ("oversizemsg.input.mode", &["truncate"], "a message that is longer than maxMessageSize is cut"),
    ("localHostIPIF", &[], "`fromhost-ip` of a local message is 127.0.0.1"),
    ("netstreamDriverCAExtraFiles", &[], "only the CA file is read; append these certificates to it"),
    ("environment", &[], "it is not set; put it into the environment that the daemon is started with"),
];

/// Comes after the inputs.
pub(super) fn apply(script: &Script, translation: &mut Translation) -> Result<()> {
    let globals = &script.globals;
    let full_name = globals.is_on("preserveFQDN")?.then(|| ThisMachine::default().hostname());
    let config = &mut translation.config;
    // Any message from the network may name no host, and then has its sender's name.
    let is_network = |input: &Input| matches!(input, Input::Udp(_) | Input::Tcp(_) | Input::Relp(_));
    let looks_up = globals.switch("net.enableDNS")? != Some(false) && config.inputs.values().any(is_network);
    config.max_message_size = max_message_size(script)?;
    config.hostname = globals.text("localHostname").map(str::to_owned).or(full_name);
    config.senders = senders(globals)?;
    config.names.lookup = looks_up;
    config.names.preload = (looks_up && Path::new(HOSTS_FILE).exists()).then(|| HOSTS_FILE.into());
    if config.max_message_size != globals.size("maxMessageSize")? {
        globals.note("maxMessageSize", &format!("messages are cut at {LARGEST_MESSAGE}"), translation);
    }
    for (key, name) in [("max_message_size", "maxMessageSize"), ("hostname", "localHostname")] {
        globals.get(name).inspect(|param| translation.set_origin(&[key], &param.origin));
    }
    for (name, harmless, difference) in DIFFERENCES {
        globals.note_unless(name, harmless, difference, translation);
    }
    globals.forbid("parser.parseHostnameAndTag", ON, "remove it, and use %rawmsg-after-pri% in templates")?;
    escape(script)?;
    for name in ASKED_ELSEWHERE.split_whitespace() {
        globals.get(name);
    }
    globals.finish(TUNING, translation)
}

/// rsyslog reports nothing without `keepTrack`. A config that does not name it gets the table all the same.
fn senders(globals: &Params) -> Result<Senders> {
    let (track, timeout) = (globals.switch("senders.keepTrack")?, globals.seconds("senders.timeoutAfter")?);
    let (report_new, report_gone) = (globals.is_on("senders.reportNew")?, globals.is_on("senders.reportGoneAway")?);
    if track != Some(true) {
        return Ok(Senders { track, ..Senders::default() });
    }
    let silent_after = report_gone.then(|| timeout.unwrap_or(SENDER_TIMEOUT));
    Ok(Senders { silent_after, forget_after: timeout.filter(|_| !report_gone), report_new, ..Senders::default() })
}

pub(super) fn max_message_size(script: &Script) -> Result<Option<Size>> {
    Ok(script.globals.size("maxMessageSize")?.map(|Size(bytes)| Size(bytes.min(LARGEST_MESSAGE.0))))
}

/// How rsyslog escapes a message on receipt.
pub(super) fn escape(script: &Script) -> Result<Escape> {
    let globals = &script.globals;
    let prefix = globals.text("parser.controlCharacterEscapePrefix").and_then(|text| text.chars().next());
    Ok(Escape {
        prefix: prefix.filter(|prefix| *prefix != '#'),
        c_style: globals.is_on("parser.escapeControlCharactersCStyle")?,
        keep_tab: globals.switch("parser.escapeControlCharacterTab")? == Some(false),
        keep_controls: globals.switch("parser.escapeControlCharactersOnReceive")? == Some(false),
        newline_as_space: globals.is_on("parser.spaceLFOnReceive")?,
        non_ascii: globals.is_on("parser.escape8BitCharactersOnReceive")?,
    })
}

/// The `user` or `group` for which rsyslog gives up root.
pub(super) fn dropped_to<'a>(script: &'a Script, kind: &str) -> Option<&'a Param> {
    let [name, id] = ["name", "id"].map(|form| script.globals.get(&format!("privdrop.{kind}.{form}")));
    id.or(name).filter(|account| !["root", "0"].contains(&account.text()))
}
