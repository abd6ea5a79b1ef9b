//! A stream that never waits, with or without TLS. What the kernel has no room for is kept for the next flush.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::sys::socket::{MsgFlags, recv};
use rustls::pki_types::CertificateDer;

use crate::tls::{self, ClientCheck, Trust};

/// Text is decrypted to the front of the buffer that it was read into. This gap keeps it from catching up with what
/// is still encrypted, when a record was begun in an earlier read.
const HEADROOM: usize = 20 << 10;

pub struct Wire {
    stream: File,
    tls: Option<Box<rustls::Connection>>,
    /// What the client's certificate has passed, or is about to meet.
    check: Option<Arc<ClientCheck>>,
    unsent: Vec<u8>,
    written: u64,
}

/// What one read brought.
pub struct Arrival {
    /// The text is at the start of the buffer.
    pub length: usize,
    /// How the stream ended after that text, if it did. A fault of TLS is `InvalidData`.
    pub end: Option<io::Result<()>>,
}

impl Wire {
    pub fn new(stream: OwnedFd, tls: Option<rustls::Connection>) -> Self {
        let mut wire =
            Wire { stream: stream.into(), tls: tls.map(Box::new), check: None, unsent: Vec::new(), written: 0 };
        wire.tls.iter_mut().for_each(|tls| tls.set_buffer_limit(None));
        wire.collect_records();
        wire
    }

    pub fn checked_by(self, trust: &Trust) -> Self {
        Wire { check: trust.borrow().clone(), ..self }
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    pub fn peer_certificate(&self) -> Option<&CertificateDer<'static>> {
        self.tls.as_ref()?.peer_certificates()?.first()
    }

    /// Reads once, into a buffer of 32 KiB or more.
    pub fn read(&mut self, buffer: &mut [u8]) -> Arrival {
        let start = if self.is_encrypted() { HEADROOM } else { 0 };
        let count = match unless_blocked(self.stream.read(&mut buffer[start..])) {
            Ok(None) => return Arrival { length: 0, end: None },
            Ok(Some(0)) => return Arrival { length: 0, end: Some(Ok(())) },
            Err(error) => return Arrival { length: 0, end: Some(Err(error)) },
            Ok(Some(count)) => count,
        };
        let Some(tls) = &mut self.tls else { return Arrival { length: count, end: None } };
        let mut length = 0;
        let closed = decrypt(tls, &mut buffer[..start + count], &mut length, self.check.as_deref());
        self.collect_records();
        Arrival { length, end: closed.map(|closed| closed.then_some(())).transpose() }
    }

    /// Likewise, but a client whose certificate `trust` has come to refuse is read no further.
    pub fn read_if_trusted(&mut self, buffer: &mut [u8], trust: &Trust) -> Arrival {
        let (arrival, trust) = (self.read(buffer), trust.borrow());
        let (Some(tls), Some(passed), Some(current)) = (&self.tls, &mut self.check, &*trust) else { return arrival };
        if Arc::ptr_eq(passed, current) || tls.is_handshaking() {
            return arrival;
        }
        *passed = current.clone();
        match current.recheck(tls.peer_certificates().unwrap_or_default()) {
            Ok(()) => arrival,
            Err(error) => Arrival { length: 0, end: Some(Err(fault(&error, Some(current)))) },
        }
    }

    /// Shows the bytes that wait, without decrypting or taking them. None when there are none yet, and 0 at the end.
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        unless_blocked(recv(self.stream.as_raw_fd(), buffer, MsgFlags::MSG_PEEK).map_err(io::Error::from))
    }

    /// Takes bytes that [`Wire::peek`] has shown, so that TLS never sees them.
    pub fn skip(&mut self, shown: &mut [u8]) -> io::Result<()> {
        self.stream.read_exact(shown)
    }

    /// Adds text to what the next flush sends.
    pub fn queue(&mut self, text: &[u8]) -> io::Result<()> {
        match &mut self.tls {
            None => self.unsent.extend_from_slice(text),
            Some(tls) => tls.writer().write_all(text)?,
        }
        self.collect_records();
        Ok(())
    }

    /// Takes as much as it can of the text, once nothing earlier is left. TLS takes all or nothing.
    pub fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if self.has_unsent() {
            return Ok(0);
        }
        if self.is_encrypted() {
            return self.queue(text).map(|()| text.len());
        }
        let count = unless_blocked(self.stream.write(text))?.unwrap_or(0);
        self.written += count as u64;
        Ok(count)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.has_unsent() {
            let count = unless_blocked(self.stream.write(&self.unsent))?.unwrap_or(0);
            self.written += count as u64;
            self.unsent.drain(..count);
        }
        Ok(())
    }

    /// Frees the room in its buffers that holds nothing.
    pub fn shrink(&mut self) {
        self.unsent.shrink_to_fit();
        // rustls keeps room for the longest record so far, until its next read. That this one fails is intended.
        self.tls.iter_mut().for_each(|tls| _ = tls.read_tls(&mut NothingYet));
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// The bytes ever given to the kernel.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// What [`Wire::written`] comes to once all is flushed.
    pub fn queued(&self) -> u64 {
        self.written + self.unsent.len() as u64
    }

    /// Sends what it can of what is left, such as a TLS alert. A failure no longer matters.
    pub fn say_goodbye(&mut self) {
        self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
        self.collect_records();
        let _ = self.flush();
    }

    fn collect_records(&mut self) {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.unsent).expect("writing to a Vec cannot fail");
        }
    }
}

struct NothingYet;

impl Read for NothingYet {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::WouldBlock.into())
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// Returns whether the peer has said that it is closing.
fn decrypt(
    tls: &mut rustls::Connection,
    buffer: &mut [u8],
    length: &mut usize,
    check: Option<&ClientCheck>,
) -> io::Result<bool> {
    let mut next = HEADROOM;
    while next < buffer.len() {
        next += tls.read_tls(&mut &buffer[next..])?;
        let state = tls.process_new_packets();
        let mut reader = tls.reader();
        while let Ok(text @ [_, ..]) = reader.fill_buf() {
            let count = text.len();
            buffer[*length..*length + count].copy_from_slice(text);
            *length += count;
            reader.consume(count);
        }
        if state.map_err(|error| fault(&error, check))?.peer_has_closed() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn fault(error: &rustls::Error, check: Option<&ClientCheck>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, tls::explain(error, check.and_then(ClientCheck::take_refused_name)))
}

/// None when the call would have had to wait.
pub fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}
