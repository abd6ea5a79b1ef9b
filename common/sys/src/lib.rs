//! System calls, shared memory and the sandbox, behind safe interfaces.
//!
//! All of the project's `unsafe` is in this crate.

pub mod acl;
pub mod board;
pub mod channel;
pub mod inotify;
pub mod klog;
pub mod landing;
pub mod latch;
pub mod mapping;
pub mod privilege;
pub mod process;
pub mod sandbox;
pub mod socket;
pub mod watch;
