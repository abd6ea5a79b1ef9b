//! Numbered messages, whose every byte follows from their sender and number.
//!
//! A text reads `seq=SENDER:NUMBER FILLER;`, and with the usual header a message has 100 to 300 bytes.

use std::sync::atomic::{AtomicU32, Ordering};

pub(super) const MARKER: &[u8] = b"seq=";

const WORDS: &[u8] = b"accepted connection from client port session opened for user by request served in ms status ok \
    cache miss upstream replied bytes sent queue active delivered to mailbox relay none delay closed after idle timeout \
    reloading unit finished job started worker spawned checkpoint complete wrote buffers lease renewed for interface";

pub(super) fn filler(sender: u32, number: u64) -> &'static [u8] {
    let mixed = (number + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(u64::from(sender) << 32) >> 32;
    let (start, length) = (mixed % 59, 48 + mixed % 192);
    &WORDS[start as usize..][..length as usize]
}

/// A sender has sent the numbers below `count`.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub sender: u32,
    pub count: u64,
}

/// The messages of one sender, for any transport.
pub struct Numbered {
    header: String,
    sent: Sent,
}

impl Default for Numbered {
    fn default() -> Self {
        Self::with_header(Self::USUAL_HEADER)
    }
}

impl Numbered {
    /// RFC 3164, as `local0.info`.
    pub const USUAL_HEADER: &str = "<134>Mar  4 09:15:02 origin numbered[812]: ";

    /// `header` is all that comes before the text, and may be empty.
    pub fn with_header(header: &str) -> Self {
        static NEXT_SENDER: AtomicU32 = AtomicU32::new(0);
        Numbered {
            header: header.to_owned(),
            sent: Sent { sender: NEXT_SENDER.fetch_add(1, Ordering::Relaxed), count: 0 },
        }
    }

    pub fn sent(&self) -> Sent {
        self.sent
    }

    /// The next message, with no line end.
    pub fn message(&mut self) -> Vec<u8> {
        let mut message = Vec::with_capacity(320);
        self.append_to(&mut message);
        message
    }

    /// The next `count` messages, each ended by LF.
    pub fn lines(&mut self, count: u64) -> Vec<u8> {
        let mut lines = Vec::new();
        for _ in 0..count {
            self.append_line(&mut lines);
        }
        lines
    }

    pub fn append_line(&mut self, bytes: &mut Vec<u8>) {
        self.append_to(bytes);
        bytes.push(b'\n');
    }

    fn append_to(&mut self, bytes: &mut Vec<u8>) {
        let Sent { sender, count: number } = self.sent;
        let (mut sender_digits, mut number_digits) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (who, which) = (sender_digits.format(sender).as_bytes(), number_digits.format(number).as_bytes());
        for part in [self.header.as_bytes(), MARKER, who, b":", which, b" ", filler(sender, number), b";"] {
            bytes.extend_from_slice(part);
        }
        self.sent.count += 1;
    }
}
