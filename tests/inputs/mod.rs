//! What the daemon receives, and from whom.

mod admission;
mod balancers;
mod clients;
mod closing_sockets;
mod descriptors;
mod device_messages;
mod framing;
mod housekeeping;
mod journal;
mod kernel_log;
mod local_inputs;
mod multiline;
mod tail_places;
pub mod tailing;
