//! RELP's frames: `NUMBER COMMAND LENGTH DATA` and a newline, where a length of 0 has neither space nor data.

use std::io;

/// What both ends offer when a session opens.
pub const OFFERS: &str =
    concat!("relp_version=0\nrelp_software=ringlogd,", env!("CARGO_PKG_VERSION"), "\ncommands=syslog");
const MAX_DIGITS: usize = 9;
const MAX_COMMAND_BYTES: usize = 32;
const MAX_HEADER_BYTES: usize = 2 * MAX_DIGITS + MAX_COMMAND_BYTES + 3;
/// Transaction numbers start again at 1 after this.
pub const MAX_NUMBER: u32 = 999_999_999;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Open,
    Syslog,
    Close,
    Response,
    ServerClose,
    Unknown,
}

#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    pub number: u32,
    pub command: Command,
    pub data: &'a [u8],
    pub truncated: bool,
}

#[derive(Clone, Copy)]
struct Header {
    number: u32,
    command: Command,
    length: usize,
}

/// Cuts a stream into frames. Any split of the stream gives the same frames.
pub struct Deframer {
    limit: usize,
    /// That of the unfinished frame, and how much of its data is yet to come.
    unfinished: Option<(Header, usize)>,
    /// The start of a header, or else of the unfinished frame's data.
    held: Vec<u8>,
}

#[inline]
pub fn write_frame(number: u32, command: &str, data: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.push(b' ');
    out.extend_from_slice(command.as_bytes());
    out.push(b' ');
    out.extend_from_slice(itoa::Buffer::new().format(data.len()).as_bytes());
    if !data.is_empty() {
        out.push(b' ');
        out.extend_from_slice(data);
    }
    out.push(b'\n');
}

impl Deframer {
    /// Data past `limit` bytes is discarded, and its frame flagged.
    pub fn new(limit: usize) -> Self {
        Deframer { limit, unfinished: None, held: Vec::new() }
    }

    /// Calls `emit` for each frame that `bytes` completes. After an error the stream is of no further use.
    #[inline]
    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(Frame) -> io::Result<()>) -> io::Result<()> {
        while !bytes.is_empty() {
            let Some((header, left)) =
                self.unfinished.take().map_or_else(|| self.begin(&mut bytes), |u| Ok(Some(u)))?
            else {
                break;
            };
            let (data, rest) = bytes.split_at(left.min(bytes.len()));
            let kept = &data[..data.len().min(self.limit - self.held.len())];
            let Some((&trailer, rest)) = rest.split_first() else {
                self.held.extend_from_slice(kept);
                self.unfinished = Some((header, left - data.len()));
                break;
            };
            if trailer != b'\n' {
                return Err(violation("a frame is longer than it says"));
            }
            let Header { number, command, length } = header;
            if self.held.is_empty() {
                emit(Frame { number, command, data: kept, truncated: length > self.limit })?;
            } else {
                let data = &[&std::mem::take(&mut self.held), kept].concat();
                emit(Frame { number, command, data, truncated: length > self.limit })?;
            }
            bytes = rest;
        }
        Ok(())
    }

    /// Takes a header off the front of `bytes`, or holds what there is of it.
    #[inline]
    fn begin(&mut self, bytes: &mut &[u8]) -> io::Result<Option<(Header, usize)>> {
        let earlier = self.held.len();
        if earlier > 0 {
            self.held.extend_from_slice(&bytes[..bytes.len().min(MAX_HEADER_BYTES)]);
        }
        let Some((header, size)) = parse_header(if earlier > 0 { &self.held } else { bytes })? else {
            self.held.truncate(earlier);
            self.held.extend_from_slice(bytes);
            return Ok(None);
        };
        self.held.clear();
        *bytes = &bytes[size - earlier..];
        Ok(Some((header, header.length)))
    }
}

/// The header and its size, which takes in the space before any data. None if more must come first.
#[inline]
fn parse_header(bytes: &[u8]) -> io::Result<Option<(Header, usize)>> {
    let Some((number, rest)) = parse_number(bytes)? else { return Ok(None) };
    let rest = rest.strip_prefix(b" ").ok_or_else(not_relp)?;
    let (command, rest) = match rest.strip_prefix(b"syslog ") {
        Some(rest) => (Command::Syslog, rest),
        None => match rest.iter().take(MAX_COMMAND_BYTES + 1).position(|byte| !byte.is_ascii_alphabetic()) {
            Some(end @ 1..) if rest[end] == b' ' => (command_named(&rest[..end]), &rest[end + 1..]),
            None if rest.len() <= MAX_COMMAND_BYTES => return Ok(None),
            _ => return Err(not_relp()),
        },
    };
    let Some((length, rest)) = parse_number(rest)? else { return Ok(None) };
    let rest = match rest {
        [b' ', data @ ..] => data,
        _ if length == 0 => rest,
        _ => return Err(not_relp()),
    };
    Ok(Some((Header { number, command, length: length as usize }, bytes.len() - rest.len())))
}

/// The number, and what follows it, which is never empty.
#[inline]
fn parse_number(bytes: &[u8]) -> io::Result<Option<(u32, &[u8])>> {
    let mut number = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        match byte {
            b'0'..=b'9' if index < MAX_DIGITS => number = number * 10 + u32::from(byte - b'0'),
            b' ' | b'\n' if index > 0 => return Ok(Some((number, &bytes[index..]))),
            _ => return Err(not_relp()),
        }
    }
    Ok(None)
}

fn command_named(name: &[u8]) -> Command {
    match name {
        b"rsp" => Command::Response,
        b"open" => Command::Open,
        b"close" => Command::Close,
        b"serverclose" => Command::ServerClose,
        _ => Command::Unknown,
    }
}

#[cold]
fn not_relp() -> io::Error {
    violation("what it sent is not RELP; check that both ends agree on the protocol and on TLS")
}

#[cold]
pub fn violation(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

#[cfg(test)]
mod tests {
    use super::*;

    type OwnedFrame = (u32, Command, Vec<u8>, bool);

    fn frames_of<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<Vec<OwnedFrame>> {
        let (mut deframer, mut frames) = (Deframer::new(8), Vec::new());
        for piece in pieces {
            deframer.feed(piece, |frame| {
                frames.push((frame.number, frame.command, frame.data.to_vec(), frame.truncated));
                Ok(())
            })?;
        }
        Ok(frames)
    }

    #[test]
    fn any_split_gives_the_same_frames() {
        let stream = b"1 open 3 a\nb\n2 syslog 12 0123456789ab\n999999999 syslog 0 \n4 starttls 0\n0 serverclose 0\n";
        let expected = [
            (1, Command::Open, b"a\nb".to_vec(), false),
            (2, Command::Syslog, b"01234567".to_vec(), true),
            (MAX_NUMBER, Command::Syslog, Vec::new(), false),
            (4, Command::Unknown, Vec::new(), false),
            (0, Command::ServerClose, Vec::new(), false),
        ];
        for size in 1..=stream.len() {
            assert_eq!(frames_of(stream.chunks(size)).unwrap(), expected, "in pieces of {size}");
        }
    }

    #[test]
    fn malformed_frames_are_refused_however_they_are_split() {
        let long_command = format!("1 {} 0\n", "a".repeat(33));
        for text in ["<13>hello\n", "1234567890 open 0\n", "1  0\n", "1 rsp 2 abc\n", "1 rsp 2\n", "1\n", &long_command]
        {
            for size in 1..=text.len() {
                assert!(frames_of(text.as_bytes().chunks(size)).is_err(), "{text:?} in pieces of {size}");
            }
        }
    }
}
