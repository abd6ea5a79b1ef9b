//! `tail`: live records, after their input's filters.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use nix::unistd::User;
use ringlog_ipc::TapFilter;
use ringlog_ipc::control::TapRequest;
use ringlog_syslog::{FieldPath, Matcher, Selector};

use super::client;
use super::printer::{Printer, Style};
use super::text::say;
use super::viewer::{Seen, Viewer};

const BUFFER_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 256 << 10;
/// Well within one message to the supervisor.
const MAX_FILTER_BYTES: usize = 16 << 10;

#[derive(Args)]
pub struct Tail {
    /// Facilities and severities, such as 'auth.*;*.err'
    #[arg(default_value = "*.*")]
    selector: Selector,
    /// Show only this input's messages
    #[arg(long, value_name = "NAME")]
    input: Vec<String>,
    /// Show only what this user sent to a Unix socket, by number or name
    #[arg(long, value_name = "USER", value_parser = uid)]
    uid: Vec<u32>,
    /// Show only this program's messages; 'postfix' also stands for 'postfix/smtp'
    #[arg(long, visible_alias = "program", value_name = "NAME")]
    app: Vec<String>,
    /// Show only this tenant's messages
    #[arg(long, value_name = "NAME")]
    tenant: Vec<String>,
    /// Show only records in which this field has this value, or without one, exists
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = field)]
    field: Vec<(FieldPath, Option<String>)>,
    /// The form of the lines; json and rfc5424 also show fields
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Style,
}

pub fn uid(user: &str) -> Result<u32> {
    let by_name = |_| Ok(User::from_name(user)?.context("there is no such user; give a name or a uid")?.uid.as_raw());
    user.parse().or_else(by_name)
}

fn field(text: &str) -> Result<(FieldPath, Option<String>)> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
    ensure!(!name.is_empty(), "the field has no name; write one such as action=deny");
    Ok((name.parse()?, value))
}

pub fn run(run_dir: &Path, tail: Tail, out: &mut impl Write) -> Result<()> {
    let Tail { selector, input: inputs, uid: uids, app: apps, tenant: tenants, field: fields, format } = tail;
    let filter = TapFilter { inputs, uids, apps, tenants, fields };
    let fits = serde_json::to_vec(&filter)?.len() <= MAX_FILTER_BYTES;
    ensure!(fits, "the filters are longer than {} KiB in all; use fewer", MAX_FILTER_BYTES >> 10);
    // A daemon of an earlier release ignores the filter.
    let wanted = filter.condition().as_ref().map(Matcher::new);
    let request = TapRequest { selector, filter: filter.clone(), buffer_bytes: BUFFER_BYTES };
    let mut viewer = Viewer::open(run_dir, request)?;
    let known: Vec<String> = client::status(run_dir)?.inputs.into_keys().collect();
    if let Some(unknown) = filter.inputs.iter().find(|input| !known.contains(input)) {
        bail!("there is no input {unknown:?}; the inputs are {}", known.join(", "));
    }
    say(format_args!("showing {selector}; Ctrl-C ends it"));
    let mut printer = Printer::new(format);
    loop {
        let is_running = viewer.read(READ_BYTES, |seen| {
            match seen {
                Seen::Record(record) if wanted.as_ref().is_none_or(|wanted| wanted.matches(record)) => {
                    printer.print(record, out)?
                }
                Seen::Lost(count @ 1..) => {
                    out.flush()?;
                    say(format_args!("skipped {count} messages that this viewer was too slow for"));
                }
                _ => {}
            }
            Ok(())
        })?;
        out.flush()?;
        if !is_running {
            say("the daemon has ended");
            return Ok(());
        }
        viewer.wait()?;
    }
}
