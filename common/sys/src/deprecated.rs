//! The names of release 0.1 that have since changed.

use crate::snapshot::StatusSnapshot;

#[deprecated = "use `snapshot`"]
pub mod board {
    pub use crate::snapshot::{read, remove};
    pub type Board = crate::snapshot::StatusSnapshot;
}

#[deprecated = "use `recv_buffer`"]
pub mod landing {
    pub use crate::recv_buffer::{Datagram, NOTES_BYTES};
    pub type Landing = crate::recv_buffer::RecvBuffer;
}

#[deprecated = "use `poll`"]
pub mod watch {
    pub use crate::poll::{Watched, wait_readable, wait_writable};
    pub type Watch = crate::poll::PollSet;
}

impl StatusSnapshot {
    #[deprecated = "use `publish`"]
    pub fn post(&mut self, text: &[u8]) -> bool {
        self.publish(text)
    }
}
