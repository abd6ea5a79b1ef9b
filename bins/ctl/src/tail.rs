//! `tail`: live records, after their input's filters.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail};
use ringlog_ipc::control::TapRequest;
use ringlog_syslog::Selector;

use super::client;
use super::printer::{Printer, Style};
use super::text::say;
use super::viewer::{Seen, Viewer};

const BUFFER_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 256 << 10;

pub fn run(run_dir: &Path, selector: Selector, inputs: &[String], style: Style, out: &mut impl Write) -> Result<()> {
    let mut viewer = Viewer::open(run_dir, TapRequest { selector, buffer_bytes: BUFFER_BYTES })?;
    let known: Vec<String> = client::status(run_dir)?.inputs.into_keys().collect();
    if let Some(unknown) = inputs.iter().find(|input| !known.contains(input)) {
        bail!("there is no input {unknown:?}; the inputs are {}", known.join(", "));
    }
    say(format_args!("showing {selector}; Ctrl-C ends it"));
    let mut printer = Printer::new(style);
    loop {
        let is_running = viewer.read(READ_BYTES, |seen| {
            match seen {
                Seen::Record(record) if inputs.is_empty() || inputs.iter().any(|i| i == record.envelope().input) => {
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
