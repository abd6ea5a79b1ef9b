//! imjournal: systemd's journal.

use std::path::{Path, PathBuf};

use ringlog_syslog::{Facility, Severity};

use super::params::{OFF, Params};
use super::script::Script;
use crate::dialect::Translation;
use crate::error::Result;
use crate::written::{JournalInput, Rate};

pub(super) const TUNING: &str = "persiststateinterval filecreatemode fsync workaroundjournalbug main";

/// `params` are the module's, or those of an `input()` with them.
pub(super) fn journal(params: &Params, script: &Script, notes: &mut Translation) -> Result<JournalInput> {
    let mut journal = JournalInput {
        from_start: params.is_on("ignorePreviousMessages")?.then_some(false),
        cursor_file: state_file(params, script),
        remote: params.is_on("remote")?,
        namespace: params.text("namespace").map(str::to_owned),
        all_fields: true,
        rate: Some(Rate { per_second: 0, burst: None }),
        ..JournalInput::default()
    };
    let difference = "ringlogd keeps its place in state_dir, and reads this file only if it has none yet";
    params.note("stateFile", difference, notes);
    params.note_unless("ignoreNonValidStatefile", &["on", "yes", "true", "1"], "an invalid file is ignored", notes);
    // rsyslog's limit is for all senders together, so one that floods costs the others their lines.
    let (interval, burst) = (params.number("rateLimit.interval")?, params.number("rateLimit.burst")?);
    if let (seconds @ 1.., burst @ 1..) = (interval.unwrap_or(600), burst.unwrap_or(20_000))
        && let Some(name) =
            ["rateLimit.interval", "rateLimit.burst"].into_iter().find(|name| params.get(name).is_some())
    {
        let per_second = burst.div_ceil(seconds);
        let whom = "each of root's processes, and each other user as a whole,";
        params.note(name, &format!("{whom} may send {burst} messages at once, and then {per_second} a second"), notes);
        journal.rate = Some(Rate { per_second, burst: Some(burst) });
        journal.root_rate = journal.rate.clone();
    }
    let options = &mut journal.options;
    match params.get("usePid").map(|param| (param, param.text())) {
        // As in rsyslog, the older parameter wins.
        _ if params.get("usePidFromSystem").is_some() => {
            options.pid_from_sender = true;
            if params.text("usePidFromSystem").is_some_and(|text| OFF.contains(&text)) {
                params.note("usePidFromSystem", "as in rsyslog, any value turns it on", notes);
            }
        }
        None | Some((_, "both")) => {}
        Some((_, "system")) => options.pid_from_sender = true,
        Some((_, "syslog")) => journal.claimed_pid_only = true,
        Some((param, _)) => return Err(param.bad_value("use syslog, system or both")),
    }
    options.facility = named(params, "defaultFacility", Facility::from_code, "name a facility, such as user")?;
    options.severity = named(params, "defaultSeverity", Severity::from_code, "name a severity, such as notice")?;
    options.tag = params.text("defaultTag").map(str::to_owned);
    (options.header_by_position, options.keep_hostname) = (true, Some(false));
    Ok(journal)
}

/// A name or a number.
fn named<T: std::str::FromStr>(params: &Params, name: &str, of: fn(u8) -> Option<T>, hint: &str) -> Result<Option<T>> {
    params
        .text(name)
        .and_then(|text| of(text.parse().ok()?))
        .map_or_else(|| params.parsed(name, hint), |it| Ok(Some(it)))
}

/// Where there is an `input()`, the file is a directory with a file for each ruleset.
fn state_file(params: &Params, script: &Script) -> Option<PathBuf> {
    // Asking for the work directory would silence the note that it has no other effect.
    let directory = script.globals.list.iter().rfind(|param| param.name == "workdirectory");
    let path = Path::new(directory.map_or("/", |param| param.text())).join(params.text("stateFile")?);
    let has_inputs = script.inputs.iter().any(|input| input.text("type") == Some("imjournal"));
    Some(if has_inputs { path.join(params.text("ruleset").unwrap_or("default")) } else { path })
}
