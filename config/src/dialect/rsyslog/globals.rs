//! `global()` and the directives that stand for it.

use std::path::Path;

use ringlog_syslog::{Condition, Field, Format};

use super::script::Script;
use crate::dialect::Translation;
use crate::error::Result;
use crate::machine::{Machine, ThisMachine};
use crate::written::{Destination, Output};

const HOSTS_FILE: &str = "/etc/hosts";
/// These bear only on an input or an action, which has asked for them if there is one.
const ASKED_ELSEWHERE: [&str; 8] = [
    "umask",
    "allowedSender",
    "defaultNetstreamDriver",
    "defaultNetstreamDriverCAFile",
    "defaultNetstreamDriverCertFile",
    "defaultNetstreamDriverKeyFile",
    "parser.escapeControlCharacterTab",
    "parser.escapeControlCharactersOnReceive",
];
const TUNING: &str = "workdirectory debug.* abortonuncleanconfig abortonfailedqueuestartup action.report* senders.* \
    internalmsg.* processinternalmessages stdlog.* janitor.interval net.acl* net.permitaclwarning net.ipprotocol \
    dropmsgswithmaliciousdnsptrrecords privdrop.group.* maxopenfiles oversizemsg.report oversizemsg.errorfile \
    reportchildprocessexits inputs.timeout.shutdown default.* shutdown.* reverselookup.* security.* \
    errormessagestostderr.* parser.droptrailinglfonreception variables.casesensitive";

/// Comes last, since it looks at the outputs.
pub(super) fn apply(script: &Script, translation: &mut Translation) -> Result<()> {
    let globals = &script.globals;
    let full_name = globals.is_on("preserveFQDN")?.then(|| ThisMachine::default().hostname());
    let looks_up = globals.switch("net.enableDNS")? != Some(false)
        && (translation.config.names.lookup || translation.config.outputs.values().any(needs_names));
    let config = &mut translation.config;
    config.max_message_size = globals.size("maxMessageSize")?;
    config.hostname = globals.text("localHostname").map(str::to_owned).or(full_name);
    config.names.lookup = looks_up;
    config.names.preload = (looks_up && Path::new(HOSTS_FILE).exists()).then(|| HOSTS_FILE.into());
    for (key, name) in [("max_message_size", "maxMessageSize"), ("hostname", "localHostname")] {
        globals.get(name).inspect(|param| translation.set_origin(&[key], &param.origin));
    }
    globals.note("privdrop.user.name", "children always drop root, and run as the user ringlogd", translation);
    if globals.switch("parser.escapeControlCharactersOnReceive")? == Some(false) {
        let difference = "control characters other than tab are still escaped, so that a message is one line";
        globals.note("parser.escapeControlCharactersOnReceive", difference, translation);
    }
    let hint = "remove it; bytes past ASCII are kept as they are";
    globals.forbid("parser.escape8BitCharactersOnReceive", &["off"], hint)?;
    globals.forbid("oversizemsg.input.mode", &["truncate"], "raise maxMessageSize; a longer message is cut")?;
    globals.forbid("parser.permitSlashInProgramName", &["off"], "test $syslogtag, which keeps the slash")?;
    for name in ASKED_ELSEWHERE {
        globals.get(name);
    }
    globals.finish(TUNING, translation)
}

/// Look-ups are turned on only for a config that uses `fromhost`.
fn needs_names(output: &Output) -> bool {
    let in_template = |text: &str| text.contains("{from_host}") || text.contains("{from_host:");
    output.when.iter().flat_map(Condition::tests).any(|test| test.field() == Some(&Field::FromHost))
        || matches!(&output.to, Destination::File(file) if in_template(&file.path))
        || matches!(&output.format, Some(Format::Template(template)) if in_template(&template.to_string()))
}
