//! The three programs. A message goes through `reader`, `worker` and `output`, each a role on the skeleton in
//! `child`, started by `supervisor` and told what to do in the terms of `protocol`.

mod child;
mod clock;
pub mod ctl;
pub mod daemon;
mod housekeeping;
mod net;
mod output;
pub mod pipe;
pub mod protocol;
mod reader;
mod routing;
mod status;
mod supervisor;
mod worker;

pub use child::confine;

/// The exit status `EX_CONFIG`.
const BAD_CONFIG: u8 = 78;
