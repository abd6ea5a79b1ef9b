//! A journal input, and what else in a config would bring its entries twice or for ever.

use std::collections::BTreeMap;
use std::path::Path;

use ringlog_plan::{Destination, Input, JournalSource, Plan, Source};

use super::accounts::no_such;
use super::{Context, absolute_if_set, limits};
use crate::error::{At, Error, Result};
use crate::written::{Id, JournalInput};

const GROUP: &str = "systemd-journal";
/// The socket to which journald forwards, and the paths on which it takes messages.
const FORWARDED: &str = "/run/systemd/journal/syslog";
const JOURNALD: [&str; 4] = ["/dev/log", "/dev/kmsg", "/run/systemd/journal/dev-log", "/run/systemd/journal/socket"];

pub(super) fn source(context: &Context, journal: &JournalInput) -> Result<JournalSource> {
    let refuse = |key, fault: &str, hint: &str| Err(Error::new(fault).hint(hint).at(&[key]));
    if journal.options.unparsed == Some(true) {
        return refuse("unparsed", "an entry of the journal has its header in its fields", "remove `unparsed`");
    } else if journal.directory.is_some() && journal.namespace.is_some() {
        return refuse("namespace", "`directory` and `namespace` exclude each other", "remove one");
    } else if journal.namespace.as_ref().is_some_and(|name| !limits::is_word(name, 255, "/")) {
        return refuse("namespace", "this is not a namespace's name", "write what the service's LogNamespace= has");
    }
    Ok(JournalSource {
        program: absolute_if_set("journalctl", &journal.journalctl)?.unwrap_or_else(|| "journalctl".into()),
        gid: gid(context, journal.group.as_ref()).at(&["group"])?,
        directory: absolute_if_set("directory", &journal.directory)?,
        namespace: journal.namespace.clone(),
        remote: journal.remote,
        matches: matches(&journal.matches)?,
        from_start: journal.from_start.unwrap_or(true),
        cursor_file: absolute_if_set("cursor_file", &journal.cursor_file)?,
        all_fields: journal.all_fields,
        claimed_pid_only: journal.claimed_pid_only,
    })
}

/// A machine without the usual group has no journal either, which the input will say.
fn gid(context: &Context, group: Option<&Id>) -> Result<Option<u32>> {
    let Some(group) = group else { return Ok(context.accounts.machine.gid(GROUP).filter(|&gid| gid != 0)) };
    match context.accounts.access(("owner", &None), ("group", &Some(group.clone())), 0)?.gid {
        Some(0) => Err(Error::new("journalctl must not have root's group").hint(format!("use {GROUP:?}"))),
        None if matches!(group, Id::Number(_)) => Err(no_such("group", group)),
        gid => Ok(gid),
    }
}

fn matches(written: &[String]) -> Result<BTreeMap<String, Vec<String>>> {
    limits::PROGRAMS.check_length("matches", written.len())?;
    let is_name = |name: &str| {
        let is_letter = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
        !name.is_empty() && !name.starts_with("__") && name.bytes().all(is_letter)
    };
    let mut matches: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for text in written {
        let Some((name, value)) = text.split_once('=').filter(|(name, _)| is_name(name)) else {
            let error = Error::new(format!("{text:?} is not a field of the journal and a value"));
            return Err(error
                .hint("write \"_SYSTEMD_UNIT=sshd.service\", with the name in capitals")
                .at(&["matches", text]));
        };
        matches.entry(name.to_owned()).or_default().push(value.to_owned());
    }
    Ok(matches)
}

/// Whether it reads this machine's own journal.
fn reads_own_journal(input: &Input) -> bool {
    matches!(&input.source, Source::Journal(journal) if journal.directory.is_none() && journal.namespace.is_none())
}

/// The input that reads again what is written to a path on which the daemon does not listen itself.
pub(super) fn fed_by<'a>(plan: &'a Plan, path: &Path) -> Option<&'a Input> {
    JOURNALD.map(Path::new).contains(&path).then(|| plan.inputs.iter().find(|input| reads_own_journal(input)))?
}

pub(super) fn warnings(plan: &Plan) -> Vec<String> {
    let Some(Input { name: journal, .. }) = plan.inputs.iter().find(|input| reads_own_journal(input)) else {
        return Vec::new();
    };
    let is_shared =
        |other: &str| plan.outputs.iter().any(|it| it.rule.takes_input(other) && it.rule.takes_input(journal));
    let doubled = plan.inputs.iter().filter(|input| is_shared(&input.name)).filter_map(|input| {
        let what = match &input.source {
            Source::Unix(unix) if [FORWARDED, "/dev/log"].map(Path::new).contains(&&*unix.path) => {
                "what journald forwards"
            }
            Source::Kernel(_) => "the kernel's messages",
            _ => return None,
        };
        Some(format!("input {:?}: input {journal:?} has {what} too, so they may be logged twice", input.name))
    });
    let looping =
        plan.outputs.iter().filter(|it| matches!(it.to, Destination::Stdout(_)) && it.rule.takes_input(journal));
    let fault =
        "if standard output goes to the journal, as a service's does, each line comes back for ever through input";
    doubled.chain(looping.map(|output| format!("output {:?}: {fault} {journal:?}", output.name))).collect()
}
