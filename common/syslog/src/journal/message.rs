//! The message that a reader queues for an entry. It starts as a syslog line, so that it is still of use to a worker
//! whose config no longer has the input.
//!
//! ```text
//! <PRI>app[pid]: text, then the host, the fields as `Entry` keeps them, and this trailer:
//! 0  u32  bytes of the line, little-endian     6  u8  bytes of host
//! 4  u8   bytes of app                         7  u8  1 if fields were cut or left out
//! 5  u8   bytes of pid                         8      FORMAT
//! ```

use std::ops::Range;

use super::{Entry, entry};
use crate::envelope::Credentials;
use crate::format::number;
use crate::priority::{Facility, Priority, Severity};
use crate::record::MAX_NAME_BYTES;

const FORMAT: [u8; 8] = *b"RLJENT01";
/// Who a sender is of whom journald could not find out, as the kernel calls one that it cannot map.
const NOBODY: u32 = 65_534;

/// How one input makes messages of entries.
#[derive(Clone, Copy, Debug)]
pub struct Style<'a> {
    /// For an entry that lacks them.
    pub priority: Priority,
    pub tag: &'a str,
    pub keep_hostname: bool,
    pub pid_from_sender: bool,
    /// An entry with no `SYSLOG_PID` does not get `_PID` in its place.
    pub claimed_pid_only: bool,
    /// A tag may hold spaces, colons and brackets, and so pass for a tag and some text.
    pub allows_any_tag: bool,
    pub max_message_size: usize,
}

impl Entry {
    /// None for what comes from the kernel, or from journald itself without a uid.
    pub fn sender(&self) -> Option<Credentials> {
        let is_from_program = !matches!(self.header("_TRANSPORT"), Some(b"kernel" | b"audit" | b"driver"));
        let uid = self.number("_UID").or(is_from_program.then_some(NOBODY))?;
        Some(Credentials { pid: self.number("_PID").unwrap_or(0), uid, gid: self.number("_GID").unwrap_or(NOBODY) })
    }

    /// Replaces `out`. Returns the length of the line at its start, and whether the text was cut.
    pub fn write_message(&self, style: &Style, out: &mut Vec<u8>) -> (usize, bool) {
        let name = |field| self.header(field).filter(|value| !value.is_empty());
        let app = name("SYSLOG_IDENTIFIER").or(name("_COMM")).unwrap_or(style.tag.as_bytes());
        let pid = name("SYSLOG_PID").filter(|_| !style.pid_from_sender);
        let pid = pid.or(name("_PID").filter(|_| style.pid_from_sender || !style.claimed_pid_only));
        let host = name("_HOSTNAME").filter(|_| style.keep_hostname).unwrap_or_default();
        out.clear();
        out.push(b'<');
        number(self.priority(style.priority).code(), out);
        out.push(b'>');
        // With these two at their longest, the smallest `max_message_size` still has room for text.
        let app_bytes = write_name(app, MAX_NAME_BYTES, style.allows_any_tag, out);
        let pid_bytes = pid.map_or(0, |pid| {
            out.push(b'[');
            let bytes = write_name(pid, 128, style.allows_any_tag, out);
            out.push(b']');
            bytes
        });
        out.extend_from_slice(b": ");
        let (start, text) = (out.len(), self.header("MESSAGE").unwrap_or_default());
        out.extend_from_slice(&text[..text.len().min(style.max_message_size.saturating_sub(start))]);
        let line_bytes = out.len();
        let host_bytes = write_name(host, MAX_NAME_BYTES, false, out);
        out.extend_from_slice(&self.fields);
        out.extend_from_slice(&(line_bytes as u32).to_le_bytes());
        out.extend_from_slice(&[app_bytes, pid_bytes, host_bytes, self.is_cut.into()]);
        out.extend_from_slice(&FORMAT);
        (line_bytes, line_bytes - start < text.len())
    }

    fn priority(&self, default: Priority) -> Priority {
        let code = |name| u8::try_from(self.number(name)?).ok();
        let facility = code("SYSLOG_FACILITY").and_then(Facility::from_code).unwrap_or(default.facility);
        let may_be_kernel = self.sender().is_none_or(|sender| sender.uid == 0);
        Priority {
            facility: if facility == Facility::KERN && !may_be_kernel { Facility::USER } else { facility },
            severity: code("PRIORITY").and_then(Severity::from_code).unwrap_or(default.severity),
        }
    }

    fn number(&self, name: &str) -> Option<u32> {
        str::from_utf8(self.header(name)?).ok()?.parse().ok()
    }
}

/// Returns how many bytes it wrote.
fn write_name(name: &[u8], most: usize, allows_any: bool, out: &mut Vec<u8>) -> u8 {
    let name = &name[..name.len().min(most)];
    let is_allowed = |byte: u8| !byte.is_ascii_control() && (allows_any || !b" :[]".contains(&byte));
    out.extend(name.iter().map(|&byte| if is_allowed(byte) { byte } else { b'_' }));
    name.len() as u8
}

/// Such a message, taken apart.
pub(crate) struct Parts<'a> {
    pub line: &'a [u8],
    /// These three are places in the line.
    pub app: Range<usize>,
    pub pid: Range<usize>,
    pub text_start: usize,
    pub host: &'a [u8],
    pub is_cut: bool,
    fields: &'a [u8],
}

impl<'a> Parts<'a> {
    /// None for any other message.
    pub fn of(message: &'a [u8]) -> Option<Self> {
        let (rest, &[a, b, c, d, app, pid, host, is_cut]) = message.strip_suffix(&FORMAT)?.split_last_chunk()?;
        let (line, rest) = rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
        let (host, fields) = rest.split_at_checked(host.into())?;
        let start = line.iter().take(5).position(|&byte| byte == b'>')? + 1;
        let app = start..start + usize::from(app);
        let pid = app.end + 1..app.end + 1 + usize::from(pid);
        let text_start = if pid.is_empty() { app.end + 2 } else { pid.end + 3 };
        let is_cut = is_cut == 1;
        (text_start <= line.len()).then_some(Parts { line, app, pid, text_start, host, is_cut, fields })
    }

    pub fn fields(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone + use<'a> {
        entry::fields(self.fields)
    }
}
