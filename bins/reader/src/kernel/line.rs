//! One line of the kernel log, in either of its two forms, and the syslog message that it becomes.

use std::io::Write;

const USER: u32 = 1;
const LAST_FACILITY: u32 = 23;

/// How a line's message begins.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub keeps_uptime: bool,
    /// Even what a program wrote has the kernel's tag, and no space follows that.
    pub is_imklogs: bool,
}

#[derive(Debug, PartialEq)]
pub struct KernelLine<'a> {
    priority: u32,
    /// `klogctl` gives none.
    pub sequence: Option<u64>,
    /// Microseconds since boot.
    pub uptime: Option<i64>,
    text: &'a [u8],
}

impl<'a> KernelLine<'a> {
    /// None for the indented `KEY=value` lines that continue a record with facts about its device.
    pub fn read(line: &'a [u8]) -> Option<Self> {
        let unknown = KernelLine { priority: USER << 3 | 5, sequence: None, uptime: None, text: line };
        let is_record = !matches!(line.first(), None | Some(b' '));
        is_record.then(|| Self::from_kmsg(line).or_else(|| Self::from_klogctl(line)).unwrap_or(unknown))
    }

    /// `6,339,5140900,-;text`, where more fields may come before the semicolon.
    fn from_kmsg(line: &'a [u8]) -> Option<Self> {
        let (header, text) = split_at_byte(line, b';')?;
        let mut fields = header.split(',');
        let priority = fields.next()?.parse().ok()?;
        let mut number = || fields.next()?.parse::<i64>().ok().filter(|number| *number >= 0);
        Some(KernelLine { priority, sequence: Some(number()? as u64), uptime: Some(number()?), text })
    }

    /// `<6>[    5.140900] text`, where the time may be missing.
    fn from_klogctl(line: &'a [u8]) -> Option<Self> {
        let (priority, text) = split_at_byte(line.strip_prefix(b"<")?, b'>')?;
        let stamped = || {
            let (time, text) = split_at_byte(text.strip_prefix(b"[")?, b']')?;
            let (seconds, micros) = time.trim_start().split_once('.')?;
            let uptime = i64::from(seconds.parse::<u32>().ok()?) * 1_000_000 + i64::from(micros.parse::<u32>().ok()?);
            Some((Some(uptime), text.strip_prefix(b" ").unwrap_or(text)))
        };
        let (uptime, text) = stamped().unwrap_or((None, text));
        Some(KernelLine { priority: priority.parse().ok()?, sequence: None, uptime, text })
    }

    /// The kernel gives facility 0 only to its own records. What a program wrote keeps its facility and its tag.
    pub fn write_message(&self, style: Style, message: &mut Vec<u8>) {
        let (facility, severity) = (self.priority >> 3, self.priority & 7);
        let facility = if facility > LAST_FACILITY { USER } else { facility };
        message.clear();
        let tag = match facility {
            _ if style.is_imklogs => "kernel:",
            0 => "kernel: ",
            _ => "",
        };
        let _ = write!(message, "<{}>{tag}", facility << 3 | severity);
        if let Some(uptime) = self.uptime.filter(|_| style.keeps_uptime && !tag.is_empty()) {
            let _ = write!(message, "[{:5}.{:06}] ", uptime / 1_000_000, uptime % 1_000_000);
        }
        let mut rest = self.text;
        while let Some(at) = memchr::memchr(b'\\', rest).filter(|_| self.sequence.is_some()) {
            let (byte, after) = unescape(&rest[at..]).unwrap_or((b'\\', &rest[at + 1..]));
            message.extend_from_slice(&rest[..at]);
            message.push(byte);
            rest = after;
        }
        message.extend_from_slice(rest);
    }
}

fn split_at_byte(bytes: &[u8], separator: u8) -> Option<(&str, &[u8])> {
    let at = memchr::memchr(separator, bytes)?;
    Some((std::str::from_utf8(&bytes[..at]).ok()?, &bytes[at + 1..]))
}

/// `/dev/kmsg` writes a backslash and every byte that is not printable ASCII as `\xNN`.
fn unescape(text: &[u8]) -> Option<(u8, &[u8])> {
    let [b'\\', b'x', high, low, rest @ ..] = text else { return None };
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    Some(((digit(high)? << 4 | digit(low)?) as u8, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_become_messages() {
        for (line, sequence, uptime, expected) in [
            ("6,339,5140900,-;eth0: up; fast", Some(339), Some(5_140_900), "<6>kernel: eth0: up; fast"),
            (r"3,1,2,c,caller=T1;caf\xc3\xa9\x0a\x5cx41 \xZ", Some(1), Some(2), "<3>kernel: café\n\\x41 \\xZ"),
            ("30,1,2,-;udevd[80]: started", Some(1), Some(2), "<30>udevd[80]: started"),
            ("2042,1,2,-;<0>forged", Some(1), Some(2), "<10><0>forged"),
            (r"<4>[    5.140900] a\x41", None, Some(5_140_900), r"<4>kernel: a\x41"),
            ("<4>[drm] ready", None, None, "<4>kernel: [drm] ready"),
            ("no header", None, None, "<13>no header"),
        ] {
            let (line, mut message) = (KernelLine::read(line.as_bytes()).unwrap(), Vec::new());
            line.write_message(Style::default(), &mut message);
            assert_eq!((line.sequence, line.uptime, &*String::from_utf8_lossy(&message)), (sequence, uptime, expected));
        }
        assert_eq!(KernelLine::read(b" SUBSYSTEM=pci"), None);
    }
}
