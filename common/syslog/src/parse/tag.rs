//! Tells a tag such as `sshd[812]:` from text that only looks like one.

use std::ops::Range;

use crate::record::MAX_NAME_BYTES;
use crate::scan::{self, is, within};

/// A tag at the start of some text.
pub(super) struct Tag {
    pub app_length: usize,
    pub pid: Range<usize>,
    pub colon: bool,
    pub length: usize,
}

/// Reads `app:` before a space, `app[pid]:` before anything, or `app[digits]` before a space.
#[inline(always)]
pub(super) fn read(text: &[u8]) -> Option<Tag> {
    // The punctuation of JSON, CSV, key=value and CEF is never in a program's name.
    let stop = scan::first(text, |bytes| {
        within(bytes, 0, b' ')
            | is(bytes, b'[')
            | is(bytes, b'"')
            | is(bytes, b',')
            | is(bytes, b'=')
            | within(bytes, b'{', b'}')
    });
    let tag = match text.get(stop) {
        Some(b'[') => with_pid(text, stop)?,
        Some(b' ') | None => {
            let app = text[..stop].strip_suffix(b":").filter(|app| !matches!(*app, b"CEF" | b"LEEF"))?;
            // Cisco's %SYS-5-RELOAD, a counter, an address or a time of day belongs to the text.
            let is_name = app.first() != Some(&b'%') && app.iter().any(|byte| *byte > b':');
            is_name.then_some(Tag { app_length: app.len(), pid: 0..0, colon: true, length: stop })?
        }
        Some(_) => return None,
    };
    (1..=MAX_NAME_BYTES).contains(&tag.app_length).then_some(tag)
}

#[inline(always)]
fn with_pid(text: &[u8], bracket: usize) -> Option<Tag> {
    let start = bracket + 1;
    let pid = start..start + scan::first(&text[start..], |bytes| within(bytes, 0, b' ') | is(bytes, b']'));
    let colon = match &text[pid.end..] {
        [b']', b':', ..] => true,
        [b']'] | [b']', b' ', ..] if text[pid.clone()].iter().all(u8::is_ascii_digit) => false,
        _ => return None,
    };
    let length = pid.end + 1 + usize::from(colon);
    (1..=MAX_NAME_BYTES).contains(&pid.len()).then_some(Tag { app_length: bracket, pid, colon, length })
}
