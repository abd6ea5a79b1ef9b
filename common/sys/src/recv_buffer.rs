//! The receive buffer: shared memory into which `recvmmsg` writes, so that a datagram survives its reader's SIGKILL
//! from the moment that it leaves the kernel.
//!
//! ```text
//! 0       512              512 + 64 × 64        8704                 12288
//! | notes | mmsghdr × 64   | address, control   | unused             | payload of each slot |
//! ```
//! The kernel writes a slot's length last. A slot whose length is still [`EMPTY`] holds nothing.
//! The file is sparse: one slot is in use at first, and more once they keep filling.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::mapping::Mapping;
use crate::sparse::RESERVED_BYTES;

/// The size of [`RecvBuffer::notes`].
pub const NOTES_BYTES: usize = 512;
const MAX_SLOTS: usize = 64;
const HEADERS: usize = NOTES_BYTES;
const HEADER_BYTES: usize = size_of::<libc::mmsghdr>();
const SENDERS: usize = HEADERS + MAX_SLOTS * HEADER_BYTES;
const ADDRESS_BYTES: usize = 32;
/// Room for credentials and nothing more, so the kernel closes any descriptors that a sender attaches.
const CONTROL_BYTES: usize = 32;
const SENDER_BYTES: usize = ADDRESS_BYTES + CONTROL_BYTES;
const PAYLOADS: usize = 12288;
const EMPTY: u32 = u32::MAX;
/// A slot takes far more memory than its datagram, so a short burst is not worth more of them.
const FULL_BATCHES_BEFORE_GROWTH: u32 = 256;

pub struct RecvBuffer {
    memory: Mapping,
    /// Mapped apart, so that the caller cannot reach the pointers through which the kernel writes.
    notes: Mapping,
    slot_bytes: usize,
    /// One for each slot that is in use. It never moves, since the headers point into it.
    parts: Vec<libc::iovec>,
    slots: usize,
    full_batches: u32,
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
        let memory = Mapping::sparse(file.try_clone()?, true, RESERVED_BYTES)?;
        let slots = (memory.size().saturating_sub(PAYLOADS) / stride(slot_bytes)).min(MAX_SLOTS);
        if slots == 0 {
            return Err(io::Error::other("the receive buffer is too small"));
        }
        memory.populate(0..PAYLOADS);
        let (notes, parts) = (Mapping::writable_start(file, NOTES_BYTES)?, Vec::with_capacity(slots));
        let mut buffer = RecvBuffer { memory, notes, slot_bytes, parts, slots, full_batches: 0, used: MAX_SLOTS };
        // The headers of a new one are zeroes, which look like empty datagrams.
        let last = (0..buffer.count()).rfind(|&slot| buffer.field(slot, offset_of!(libc::mmsghdr, msg_len)) > 0);
        if buffer.grow(last.unwrap_or(0) + 1) { Ok(buffer) } else { Err(nix::Error::ENOSPC.into()) }
    }

    /// Puts so many slots in use.
    fn grow(&mut self, slots: usize) -> bool {
        let (slots, stride) = (slots.min(self.slots), stride(self.slot_bytes));
        let has_room = self.memory.claim(PAYLOADS + slots * stride);
        for at in (self.parts.len()..slots).filter(|_| has_room).map(|slot| PAYLOADS + slot * stride) {
            self.memory.populate(at..at + stride);
            self.memory.populate(at + stride - 8..at + stride);
            let iov_base = self.memory.pointer(at, self.slot_bytes).cast();
            self.parts.push(libc::iovec { iov_base, iov_len: self.slot_bytes });
        }
        has_room
    }

    /// Goes back to one slot, if it is cleared.
    pub fn shrink(&mut self) {
        if self.used == 0 {
            self.parts.truncate(1);
            self.memory.release(PAYLOADS + stride(self.slot_bytes));
            self.full_batches = 0;
        }
    }

    pub fn notes(&self) -> &Mapping {
        &self.notes
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The most that one call receives just now.
    pub fn slots_in_use(&self) -> usize {
        self.parts.len()
    }

    /// How many datagrams lie here, whoever received them.
    pub fn count(&self) -> usize {
        (0..self.slots()).take_while(|&slot| self.field(slot, offset_of!(libc::mmsghdr, msg_len)) != EMPTY).count()
    }

    /// The first slot is emptied first, so a SIGKILL halfway leaves a count of zero.
    #[inline]
    pub fn clear(&mut self) {
        if self.used == self.parts.len() && self.used < self.slots {
            self.full_batches += 1;
            if self.full_batches > FULL_BATCHES_BEFORE_GROWTH && !self.grow(2 * self.used) {
                self.full_batches = 0;
            }
        }
        for slot in 0..std::mem::take(&mut self.used).min(self.slots) {
            let header = HEADERS + slot * HEADER_BYTES;
            let sender = SENDERS + slot * SENDER_BYTES;
            self.memory.store(header + offset_of!(libc::mmsghdr, msg_len), u64::MAX, Release);
            self.memory.store(sender, 0, Release);
            self.memory.store(sender + ADDRESS_BYTES, 0, Release);
            // SAFETY: all zeroes is an empty `msghdr`.
            let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
            message.msg_name = self.memory.pointer(sender, ADDRESS_BYTES).cast();
            message.msg_namelen = ADDRESS_BYTES as _;
            message.msg_control = self.memory.pointer(sender + ADDRESS_BYTES, CONTROL_BYTES).cast();
            message.msg_controllen = CONTROL_BYTES as _;
            (message.msg_iov, message.msg_iovlen) = (self.parts.as_mut_ptr().wrapping_add(slot), 1);
            // SAFETY: `pointer` checked the range, and a header's offset is a multiple of its alignment.
            unsafe { self.memory.pointer(header, HEADER_BYTES).cast::<libc::msghdr>().write(message) };
        }
    }

    /// Takes what is waiting on `socket`, without blocking, into the slots that are free since it was cleared.
    pub fn receive(&mut self, socket: impl AsFd) -> io::Result<usize> {
        assert!(self.used < self.parts.len());
        let free = self.parts.len() - self.used;
        let headers = self.memory.pointer(HEADERS + self.used * HEADER_BYTES, free * HEADER_BYTES).cast();
        let (socket, slots) = (socket.as_fd().as_raw_fd(), free as _);
        // SAFETY: `clear` pointed every header into this mapping or `parts`, and the file's lock keeps other
        // processes from writing them.
        let count = unsafe { libc::recvmmsg(socket, headers, slots, libc::MSG_DONTWAIT as _, std::ptr::null_mut()) };
        if count < 0 {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) };
        }
        self.used += count as usize;
        Ok(count as usize)
    }

    /// Replaces the contents of `payload` with the slot's.
    pub fn read(&self, slot: usize, payload: &mut Vec<u8>) -> Datagram {
        self.payload(slot).clone_into(payload);
        self.datagram(slot)
    }

    #[inline]
    pub fn payload(&self, slot: usize) -> &[u8] {
        let length = (self.field(slot, offset_of!(libc::mmsghdr, msg_len)) as usize).min(self.slot_bytes);
        // SAFETY: `grow` checked the range. The file's lock keeps other processes out, and only `receive` writes there.
        self.parts.get(slot).map_or(&[], |part| unsafe { std::slice::from_raw_parts(part.iov_base.cast(), length) })
    }

    #[inline]
    pub fn datagram(&self, slot: usize) -> Datagram {
        let (address, control) = self.sender(slot).split_at(ADDRESS_BYTES);
        let word = |at: usize| u32::from_ne_bytes(control.as_chunks().0[at / 4]);
        let peer = match i32::from(u16::from_ne_bytes([address[0], address[1]])) {
            libc::AF_INET => Some(Ipv4Addr::from(address.as_chunks().0[1]).into()),
            libc::AF_INET6 => {
                address[8..].first_chunk().map(|&octets: &[u8; 16]| Ipv6Addr::from(octets).to_canonical())
            }
            _ => None,
        };
        let has_credentials =
            control[..8] != [0; 8] && word(offset_of!(libc::cmsghdr, cmsg_type)) == libc::SCM_CREDENTIALS as u32;
        Datagram {
            cut: self.field(slot, offset_of!(libc::msghdr, msg_flags)) & libc::MSG_TRUNC as u32 != 0,
            peer,
            credentials: has_credentials.then(|| [0, 4, 8].map(|field| word(size_of::<libc::cmsghdr>() + field))),
        }
    }

    /// The port from which a slot's datagram came, if it has a peer. Both families have it after their number.
    pub fn port(&self, slot: usize) -> u16 {
        u16::from_be_bytes([self.sender(slot)[2], self.sender(slot)[3]])
    }

    /// A slot's address and control message.
    #[inline(always)]
    fn sender(&self, slot: usize) -> &[u8; SENDER_BYTES] {
        assert!(slot < MAX_SLOTS);
        // SAFETY: `pointer` checked the range, which only `clear` and `receive` write, as for a payload.
        unsafe { &*self.memory.pointer(SENDERS + slot * SENDER_BYTES, SENDER_BYTES).cast() }
    }

    #[inline(always)]
    fn field(&self, slot: usize, offset: usize) -> u32 {
        let at = HEADERS + slot * HEADER_BYTES + offset;
        u32::from_ne_bytes(self.memory.load(at & !7, Acquire).to_ne_bytes().as_chunks().0[at % 8 / 4])
    }
}

/// The padding keeps the slots' first bytes from competing for the same cache sets.
fn stride(slot_bytes: usize) -> usize {
    slot_bytes.next_multiple_of(64) + 320
}
