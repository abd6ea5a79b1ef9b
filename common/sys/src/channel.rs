//! Whole messages, with descriptors, over a `SOCK_SEQPACKET` socket. No call here blocks.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, sendmsg, socketpair};

/// The kernel's `SCM_MAX_FD`.
pub const MAX_DESCRIPTORS: usize = 253;

pub struct Channel(OwnedFd);

pub struct Received {
    /// Zero once the other end has closed.
    pub length: usize,
    pub descriptors: Vec<OwnedFd>,
    /// The message or its descriptors did not all fit.
    pub cut: bool,
}

impl Channel {
    pub fn pair() -> io::Result<(Channel, Channel)> {
        let (one, other) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        Ok((Channel(one), Channel(other)))
    }

    pub fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
        let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&raw)];
        let control = if raw.is_empty() { &rights[..0] } else { &rights[..] };
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        sendmsg::<()>(self.0.as_raw_fd(), &[IoSlice::new(bytes)], control, flags, None)?;
        Ok(())
    }

    /// None when nothing is waiting. With `max_descriptors` zero, the kernel discards any that were sent.
    pub fn receive(&self, buffer: &mut [u8], max_descriptors: usize) -> io::Result<Option<Received>> {
        // SAFETY: a slice can be written.
        unsafe { self.receive_at(buffer.as_mut_ptr(), buffer.len(), max_descriptors) }
    }

    /// Likewise, into all of a buffer's capacity. Only what the message takes of that is touched.
    pub fn receive_into(&self, buffer: &mut Vec<u8>, max_descriptors: usize) -> io::Result<Option<Received>> {
        // SAFETY: its capacity can be written, and the kernel has filled as much as it says.
        unsafe {
            let received = self.receive_at(buffer.as_mut_ptr(), buffer.capacity(), max_descriptors)?;
            Ok(received.inspect(|received| buffer.set_len(received.length)))
        }
    }

    /// # Safety
    /// `room` bytes from `start` on may be written.
    unsafe fn receive_at(&self, start: *mut u8, room: usize, max_descriptors: usize) -> io::Result<Option<Received>> {
        // `nix` hides the descriptors of a cut message, which would leak them.
        let mut control = [0u64; 2 + MAX_DESCRIPTORS.div_ceil(2)];
        let mut part = libc::iovec { iov_base: start.cast(), iov_len: room };
        // SAFETY: all zeroes is an empty `msghdr`.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (&raw mut part, 1);
        if max_descriptors > 0 {
            header.msg_control = control.as_mut_ptr().cast();
            header.msg_controllen = (size_of::<libc::cmsghdr>() + 4 * max_descriptors.min(MAX_DESCRIPTORS)) as _;
        }
        let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
        // SAFETY: the header points at the room and at `control`, with lengths no greater than theirs.
        let length = unsafe { libc::recvmsg(self.0.as_raw_fd(), &raw mut header, flags) };
        if length < 0 {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::WouldBlock { Ok(None) } else { Err(error) };
        }
        let cut = header.msg_flags & (libc::MSG_TRUNC | libc::MSG_CTRUNC) != 0;
        // SAFETY: `recvmsg` has just filled this header, and nothing else has taken its descriptors.
        Ok(Some(Received { length: length as usize, descriptors: unsafe { adopt_descriptors(&header) }, cut }))
    }
}

/// # Safety
/// `header` must come straight from a successful `recvmsg`, and be passed here only once.
unsafe fn adopt_descriptors(header: &libc::msghdr) -> Vec<OwnedFd> {
    // SAFETY: the kernel wrote a well-formed control message, whose descriptors are new and unowned.
    unsafe {
        let Some(control) = libc::CMSG_FIRSTHDR(header).as_ref() else { return Vec::new() };
        if (control.cmsg_level, control.cmsg_type) != (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
            return Vec::new();
        }
        let first = header.msg_control.byte_add(size_of::<libc::cmsghdr>()).cast::<RawFd>();
        #[allow(clippy::unnecessary_cast, reason = "musl's is a u32")]
        let count = (control.cmsg_len as usize - size_of::<libc::cmsghdr>()) / size_of::<RawFd>();
        (0..count).map(|index| OwnedFd::from_raw_fd(first.add(index).read())).collect()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Channel(socket)
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
