//! The receiving end of a RELP session. It does no I/O: its connection sends the replies, once the messages are safe.

use std::io;

use ringlog_net::relp::{Command, Deframer, Frame, OFFERS, violation, write_frame};

pub struct RelpServer {
    deframer: Deframer,
    is_open: bool,
    pub replies: Vec<u8>,
    /// The client has asked to close.
    pub is_over: bool,
}

impl RelpServer {
    pub fn new(max_message_size: usize) -> Self {
        RelpServer { deframer: Deframer::new(max_message_size), is_open: false, replies: Vec::new(), is_over: false }
    }

    /// The hint that tells a client to close, and to send again what has not been acknowledged.
    pub fn end(&mut self) -> Vec<u8> {
        write_frame(0, "serverclose", b"", &mut self.replies);
        std::mem::take(&mut self.replies)
    }

    /// Calls `emit(message, truncated)` for each message that `bytes` completes.
    #[inline]
    pub fn feed(&mut self, bytes: &[u8], mut emit: impl FnMut(&[u8], bool)) -> io::Result<()> {
        let RelpServer { deframer, is_open, replies, is_over } = self;
        deframer.feed(bytes, |Frame { number, command, data, truncated }| {
            match command {
                Command::Syslog if *is_open => {
                    if !data.is_empty() {
                        emit(data, truncated);
                    }
                    write_frame(number, "rsp", b"200 OK", replies);
                }
                Command::Open if !*is_open && !*is_over => {
                    *is_open = true;
                    write_frame(number, "rsp", format!("200 OK\n{OFFERS}").as_bytes(), replies);
                }
                Command::Close => {
                    (*is_open, *is_over) = (false, true);
                    write_frame(number, "rsp", b"", replies);
                    write_frame(0, "serverclose", b"", replies);
                }
                _ if *is_open => write_frame(number, "rsp", b"500 unknown command", replies),
                _ => return Err(violation("it sent a RELP command outside a session")),
            }
            Ok(())
        })
    }
}
