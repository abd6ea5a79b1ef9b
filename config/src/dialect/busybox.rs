//! busybox's syslogd, which flags describe, with an optional `syslog.conf` of selectors and files.

use std::path::{Path, PathBuf};

use ringlog_plan::Dialect;
use ringlog_syslog::{Escape, Format, Selector};

use super::guard::{Guard, select_where};
use super::sysklogd::lines::{Lines, Program};
use super::{Translation, addresses};
use crate::config_file::{ConfigFile, Opener};
use crate::error::Result;
use crate::written::{Destination, File, Input, Interval, Mode, Output, Relay, Rotate, Size, UnixInput};

const REPEAT_WINDOW: Interval = Interval::seconds(30);
/// busybox cuts the host at its first dot, and takes the C library's first name for a severity.
const HOST_AND_PRIORITY: &str = "{host:part=1/46} {facility}.{severity:map='warning'='warn'} ";
/// One final newline is ignored, and the datagram is to end in one.
const DATAGRAM: &str = "{raw}\n\n";

#[derive(Clone, Debug)]
pub struct Flags {
    pub config: Option<PathBuf>,
    /// For the messages that no rule takes. None where messages are only forwarded.
    pub file: Option<PathBuf>,
    /// `file` gets only severities below this number.
    pub level: u8,
    /// No host or priority in a line.
    pub short_lines: bool,
    pub ignore_timestamps: bool,
    pub drop_repeats: bool,
    /// 0 turns rotation off.
    pub rotate_size: Size,
    pub rotate_count: u32,
    pub remotes: Vec<String>,
}

impl Flags {
    /// busybox rotates a file that is larger than the size.
    fn rotate(&self) -> Option<Rotate> {
        (self.rotate_size != Size(0))
            .then(|| Rotate::numbered(Size(self.rotate_size.0.saturating_add(1)), self.rotate_count))
    }
}

pub fn read(flags: &Flags) -> Result<Translation> {
    read_with(&Opener::default(), flags)?.whole()
}

/// Likewise, in the manner of [`Opener::read`].
pub fn read_with(opener: &Opener, flags: &Flags) -> Result<Translation> {
    Translation::build(Dialect::Sysklogd, opener, |into| translate(flags, into))
}

fn translate(flags: &Flags, translation: &mut Translation) -> Result<()> {
    let mut local = UnixInput { path: "/dev/log".into(), ..UnixInput::default() };
    local.options.keep_timestamp = (!flags.ignore_timestamps).then_some(true);
    local.options.escape = Some(Escape { newline_as_space: true, keep_controls: true, ..Escape::default() });
    translation.add_input(Input::Unix(local), None)?;
    if let Some(file) = &flags.file {
        let taken = add_rules(translation, flags)?;
        let rest = select_where(|priority| !taken.matches(priority) && priority.severity.code() < flags.level);
        if let Some(output) = file_output(file, Guard::selecting(rest), flags)? {
            translation.add_output(output, None, "", None)?;
        }
    }
    for remote in &flags.remotes {
        let to = Destination::Udp(Relay { ignore_refusals: true, ..Relay::to(addresses::complete(remote)) });
        let compress_repeats = flags.drop_repeats.then_some(REPEAT_WINDOW);
        let output = Output { format: Some(Format::Template(DATAGRAM.parse()?)), compress_repeats, ..Output::new(to) };
        translation.add_output(output, None, "", None)?;
    }
    Ok(())
}

/// Returns what they take.
fn add_rules(translation: &mut Translation, flags: &Flags) -> Result<Selector> {
    let Some(path) = &flags.config else { return Ok(Selector::NONE) };
    let mut taken = Selector::NONE;
    for rule in Lines::read(&ConfigFile::read(path, &translation.opener)?, Program::Busybox, translation)?.rules {
        let file = rule.action.trim_start_matches('-');
        if !file.starts_with('/') || !rule.options.is_empty() || rule.guard.when().is_some() {
            let hint = "for blocks, options and other actions, use sysklogd's flags";
            translation.recover(Err(rule.origin.refuse("a rule for busybox has only a selector and a file", hint)))?;
            continue;
        }
        taken = taken.union(&rule.guard.select);
        if let Some(output) = file_output(Path::new(file), rule.guard.clone(), flags)? {
            translation.add_output(output, None, &rule.origin.rule_text(), Some(&rule.origin))?;
        }
    }
    Ok(taken)
}

fn file_output(path: &Path, guard: Guard, flags: &Flags) -> Result<Option<Output>> {
    let rotate = flags.rotate().filter(|_| !path.starts_with("/dev") || path.starts_with("/dev/shm"));
    let file = File { mode: Some(Mode(0o644)), rotate, ..File::literal(path) };
    let source = if flags.short_lines { "" } else { HOST_AND_PRIORITY };
    let line = format!("{{time:rfc3164}} {source}{{tag}}{{spaced_msg:sp_if_no_1st_sp}}{{spaced_msg}}");
    let (format, compress_repeats) =
        (Some(Format::Template(line.parse()?)), flags.drop_repeats.then_some(REPEAT_WINDOW));
    let to = addresses::file_or_terminal(file).filter(|_| !guard.select.is_empty());
    Ok(to.map(|to| Output { format, compress_repeats, ..guard.output(to) }))
}
