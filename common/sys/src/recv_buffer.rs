//! The receive buffer: shared memory into which `recvmmsg` writes, so that a datagram survives its reader's SIGKILL
//! from the moment that it leaves the kernel.
//!
//! ```text
//! 0       512              512 + 64 × 64        8704                 12288
//! | notes | mmsghdr × 64   | address, control   | unused             | payload of each slot |
//! ```
//! The kernel writes a slot's length last. A slot whose length is still [`EMPTY`] holds nothing.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::mapping::Mapping;

/// The size of [`RecvBuffer::notes`].
pub const NOTES_BYTES: usize = 512;
const MAX_SLOTS: usize = 64;
const HEADERS: usize = NOTES_BYTES;
const HEADER_BYTES: usize = size_of::<libc::mmsghdr>();
const SENDERS: usize = HEADERS + MAX_SLOTS * HEADER_BYTES;
const ADDRESS_BYTES: usize = 32;
/// Room for credentials and nothing more, so the kernel closes any descriptors that a sender attaches.
const CONTROL_BYTES: usize = 32;
const PAYLOADS: usize = 12288;
const EMPTY: u32 = u32::MAX;

pub struct RecvBuffer {
    memory: Mapping,
    /// Mapped apart, so that the caller cannot reach the pointers through which the kernel writes.
    notes: Mapping,
    slot_bytes: usize,
    parts: Vec<libc::iovec>,
    /// The slots that may not be marked empty.
    used: usize,
}

/// What the kernel says of a payload.
pub struct Datagram {
    pub cut: bool,
    pub peer: Option<IpAddr>,
    /// Pid, uid and gid.
    pub credentials: Option<[u32; 3]>,
}

impl RecvBuffer {
    pub fn file_size(slots: usize, slot_bytes: usize) -> u64 {
        (PAYLOADS + slots * stride(slot_bytes)) as u64
    }

    /// Whether a stored receive buffer has a datagram in its first slot.
    pub fn is_occupied(file: &File) -> io::Result<bool> {
        let mut length = [0; 4];
        file.read_exact_at(&mut length, (HEADERS + offset_of!(libc::mmsghdr, msg_len)) as u64)?;
        Ok(u32::from_ne_bytes(length) != EMPTY)
    }

    /// A new receive buffer must be [cleared](RecvBuffer::clear) before it is read.
    pub fn attach(file: &File, slot_bytes: usize) -> io::Result<Self> {
        let memory = Mapping::writable(file)?;
        let slots = (memory.size().saturating_sub(PAYLOADS) / stride(slot_bytes)).min(MAX_SLOTS);
        if slots == 0 {
            return Err(io::Error::other("the receive buffer is too small"));
        }
        let payload = |slot| memory.pointer(PAYLOADS + slot * stride(slot_bytes), slot_bytes).cast();
        let parts = (0..slots).map(|slot| libc::iovec { iov_base: payload(slot), iov_len: slot_bytes }).collect();
        Ok(RecvBuffer { memory, notes: Mapping::writable_start(file, NOTES_BYTES)?, slot_bytes, parts, used: slots })
    }

    pub fn notes(&self) -> &Mapping {
        &self.notes
    }

    pub fn slots(&self) -> usize {
        self.parts.len()
    }

    /// How many datagrams lie here, whoever received them.
    pub fn count(&self) -> usize {
        (0..self.slots()).take_while(|&slot| self.field(slot, offset_of!(libc::mmsghdr, msg_len)) != EMPTY).count()
    }

    /// The first slot is emptied first, so a SIGKILL halfway leaves a count of zero.
    pub fn clear(&mut self) {
        for slot in 0..std::mem::take(&mut self.used) {
            let header = HEADERS + slot * HEADER_BYTES;
            let sender = SENDERS + slot * (ADDRESS_BYTES + CONTROL_BYTES);
            self.memory.store(header + offset_of!(libc::mmsghdr, msg_len), u64::MAX, Release);
            self.memory.store(sender, 0, Release);
            self.memory.store(sender + ADDRESS_BYTES, 0, Release);
            // SAFETY: all zeroes is an empty `msghdr`.
            let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
            message.msg_name = self.memory.pointer(sender, ADDRESS_BYTES).cast();
            message.msg_namelen = ADDRESS_BYTES as _;
            message.msg_control = self.memory.pointer(sender + ADDRESS_BYTES, CONTROL_BYTES).cast();
            message.msg_controllen = CONTROL_BYTES as _;
            (message.msg_iov, message.msg_iovlen) = (&raw mut self.parts[slot], 1);
            // SAFETY: `pointer` checked the range, and a header's offset is a multiple of its alignment.
            unsafe { self.memory.pointer(header, HEADER_BYTES).cast::<libc::msghdr>().write(message) };
        }
    }

    /// Takes what is waiting on `socket`, without blocking, into a cleared receive buffer.
    pub fn receive(&mut self, socket: impl AsFd) -> io::Result<usize> {
        assert_eq!(self.used, 0);
        let headers = self.memory.pointer(HEADERS, self.slots() * HEADER_BYTES).cast();
        let (socket, slots) = (socket.as_fd().as_raw_fd(), self.slots() as _);
        // SAFETY: `clear` pointed every header into this mapping or `parts`, and the file's lock keeps other
        // processes from writing them.
        let count = unsafe { libc::recvmmsg(socket, headers, slots, libc::MSG_DONTWAIT as _, std::ptr::null_mut()) };
        if count < 0 {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) };
        }
        self.used = count as usize;
        Ok(self.used)
    }

    /// Replaces the contents of `payload` with the slot's.
    pub fn read(&self, slot: usize, payload: &mut Vec<u8>) -> Datagram {
        let length = (self.field(slot, offset_of!(libc::mmsghdr, msg_len)) as usize).min(self.slot_bytes);
        payload.clear();
        self.memory.copy_out(PAYLOADS + slot * stride(self.slot_bytes), length, payload);
        let sender = SENDERS + slot * (ADDRESS_BYTES + CONTROL_BYTES);
        Datagram {
            cut: self.field(slot, offset_of!(libc::msghdr, msg_flags)) & libc::MSG_TRUNC as u32 != 0,
            peer: self.address_at(sender),
            credentials: self.credentials_at(sender + ADDRESS_BYTES),
        }
    }

    /// The port from which a slot's datagram came, if it has a peer. Both families have it after their number.
    pub fn port(&self, slot: usize) -> u16 {
        let sender = SENDERS + slot * (ADDRESS_BYTES + CONTROL_BYTES);
        let [_, _, high, low, ..] = self.memory.load(sender, Relaxed).to_ne_bytes();
        u16::from_be_bytes([high, low])
    }

    fn address_at(&self, offset: usize) -> Option<IpAddr> {
        let bytes = |word: usize| self.memory.load(offset + 8 * word, Relaxed).to_ne_bytes();
        let [family0, family1, _, _, address @ ..] = bytes(0);
        match i32::from(u16::from_ne_bytes([family0, family1])) {
            libc::AF_INET => Some(Ipv4Addr::from(address).into()),
            libc::AF_INET6 => {
                let octets: [u8; 16] = [bytes(1), bytes(2)].as_flattened().try_into().ok()?;
                Some(Ipv6Addr::from(octets).to_canonical())
            }
            _ => None,
        }
    }

    fn credentials_at(&self, offset: usize) -> Option<[u32; 3]> {
        let body = offset + size_of::<libc::cmsghdr>();
        let present = self.memory.load(offset, Relaxed) != 0
            && self.half_word(offset + offset_of!(libc::cmsghdr, cmsg_type)) == libc::SCM_CREDENTIALS as u32;
        present.then(|| [0, 4, 8].map(|field| self.half_word(body + field)))
    }

    fn field(&self, slot: usize, offset: usize) -> u32 {
        self.half_word(HEADERS + slot * HEADER_BYTES + offset)
    }

    fn half_word(&self, offset: usize) -> u32 {
        let bytes = self.memory.load(offset & !7, Acquire).to_ne_bytes();
        u32::from_ne_bytes(bytes.as_chunks().0[offset % 8 / 4])
    }
}

/// The padding keeps the slots' first bytes from competing for the same cache sets.
fn stride(slot_bytes: usize) -> usize {
    slot_bytes.next_multiple_of(64) + 320
}
