//! Escapes control characters in a message before it is parsed, as rsyslog does, so that every filter sees that text.

use serde::{Deserialize, Serialize};
use wide::u8x16;

use crate::scan::{self, zero_below};

/// How an input escapes the bytes below a space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Escape {
    /// What comes before the three octal digits, in the place of `#`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<char>,
    /// Write `\n` and `\x01` instead.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub c_style: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_tab: bool,
    /// Of the control characters, escape only NUL.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_controls: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub newline_as_space: bool,
    /// Escape the bytes past ASCII too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub non_ascii: bool,
}

impl Escape {
    #[inline(always)]
    pub(super) fn may_change(&self, raw: &[u8]) -> bool {
        scan::any_zero(raw, |bytes| zero_below(bytes, b' '))
            || self.non_ascii && scan::any_zero(raw, |bytes| !bytes & u8x16::splat(0x80))
    }

    /// Replaces `out`, and returns whether all of `raw` fitted into `limit` bytes.
    pub(super) fn apply(&self, raw: &[u8], limit: usize, out: &mut Vec<u8>) -> bool {
        out.clear();
        for &byte in raw {
            let before = out.len();
            match byte {
                b'\n' if self.newline_as_space => out.push(b' '),
                b'\t' if self.keep_tab => out.push(byte),
                1..b' ' if self.keep_controls => out.push(byte),
                0x80.. if !self.non_ascii => out.push(byte),
                b' '..0x80 => out.push(byte),
                _ => self.escape(byte, out),
            }
            if out.len() > limit {
                out.truncate(before);
                return false;
            }
        }
        true
    }

    fn escape(&self, byte: u8, out: &mut Vec<u8>) {
        let digit = |value: u8| b"0123456789ABCDEF"[usize::from(value)];
        if !self.c_style {
            out.extend_from_slice(self.prefix.unwrap_or('#').encode_utf8(&mut [0; 4]).as_bytes());
            out.extend([byte >> 6, byte >> 3 & 7, byte & 7].map(digit));
        } else if let Some(at) = b"\0\x07\x08\t\n\x0b\x0c\r\x1b".iter().position(|known| *known == byte) {
            out.extend([b'\\', b"0abtnvfre"[at]]);
        } else {
            out.extend([b'\\', b'x', digit(byte >> 4), digit(byte & 15)]);
        }
    }
}
