//! Lines on the daemon's standard output, which may be a file, a pipe, a terminal or a socket.
//!
//! The descriptor may be a blocking one that other processes share. Unless it is a file, it therefore gets a write only
//! when `poll` shows room, and no more than a pipe then takes at once. A line is settled when it is written.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use nix::libc::PIPE_BUF;
use ringlog_net::unless_blocked;
use ringlog_sys::poll::{PollSet, wait_writable};
use ringlog_syslog::terminal_safe;

use super::outbox::Outbox;
use super::session::Session;

const FILE_WRITE_BYTES: usize = 256 << 10;

pub struct Stdout {
    stream: File,
    is_terminal: bool,
    write_bytes: usize,
    /// What is left to write of the lines in flight.
    unwritten: Vec<u8>,
    /// It was full at the start, so a predecessor may have stopped within a long line, which now comes again.
    may_be_torn: bool,
}

impl Stdout {
    pub fn new(stream: File) -> io::Result<Self> {
        let write_bytes = if stream.metadata()?.is_file() { FILE_WRITE_BYTES } else { PIPE_BUF };
        let may_be_torn = !wait_writable(&stream, Duration::ZERO)?;
        Ok(Stdout { is_terminal: stream.is_terminal(), stream, write_bytes, unwritten: Vec::new(), may_be_torn })
    }

    fn take_lines(&mut self, outbox: &mut Outbox) {
        let lines = outbox.unsent_bytes(self.write_bytes);
        if std::mem::take(&mut self.may_be_torn) && lines.len() > self.write_bytes {
            self.unwritten.push(b'\n');
        }
        if self.is_terminal {
            for line in lines.split_inclusive(|&byte| byte == b'\n') {
                terminal_safe(&line[..line.len() - 1], &mut self.unwritten);
                self.unwritten.push(b'\n');
            }
        } else {
            self.unwritten.extend_from_slice(lines);
        }
        outbox.note_sent(lines.len());
    }
}

impl Session for Stdout {
    fn advance(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        while (outbox.is_in_flight() || outbox.has_unsent()) && wait_writable(&self.stream, Duration::ZERO)? {
            if self.unwritten.is_empty() {
                self.take_lines(outbox);
            }
            let piece = &self.unwritten[..self.unwritten.len().min(self.write_bytes)];
            let Some(count @ 1..) = unless_blocked(self.stream.write(piece))? else { break };
            self.unwritten.drain(..count);
            if self.unwritten.is_empty() {
                outbox.settle_all_but(0);
            }
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn register(&self, outbox: &Outbox, poll: &mut PollSet) {
        if outbox.is_in_flight() || outbox.has_unsent() {
            poll.writable(&self.stream);
        }
    }
}
