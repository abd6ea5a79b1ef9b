//! Joining a viewer to the processes that parse. The supervisor only hands out the ends, and sees no record.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::socket::{setsockopt, sockopt};
use ringlog_ipc::control::{Answer, TapRequest};
use ringlog_ipc::{ToChild, wire};
use ringlog_queue::Waker;
use ringlog_sys::channel::{Channel, MAX_DESCRIPTORS};

use crate::children::Slot;

pub const MAX_VIEWERS: usize = 8;

/// Sends the viewer a socket and a counter of losses for each of these processes that parses.
/// No two processes share one, so none can disturb another.
pub fn open(slots: &[Slot], request: &TapRequest, viewer: &Channel) -> io::Result<()> {
    let parsing: Vec<&Slot> = slots.iter().filter(|s| s.assignment.process.parses && s.process.is_some()).collect();
    let order = ToChild::FilteredTap(request.selector, Box::new(request.filter.clone()));
    for group in parsing.chunks(MAX_DESCRIPTORS / 2) {
        let mut ends: Vec<OwnedFd> = Vec::new();
        for slot in group {
            let ((writing, reading), losses) = (Channel::pair()?, Waker::new()?);
            // The kernel doubles what it is given. Without CAP_NET_ADMIN it stops at `net.core.wmem_max`.
            let size = request.buffer_bytes / 2;
            setsockopt(&writing, sockopt::SndBufForce, &size)
                .or_else(|_| setsockopt(&writing, sockopt::SndBuf, &size))?;
            slot.send(&order, &[writing.as_fd(), losses.as_fd()]);
            ends.extend([reading.into(), losses.as_fd().try_clone_to_owned()?]);
        }
        wire::send(viewer, &Answer::Ok(()), &ends.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    }
    Ok(())
}
