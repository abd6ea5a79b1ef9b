//! What every black-box test and the benchmark stand on.
//!
//! ```ignore
//! let daemon = Daemon::start(r#"(
//!     inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
//!     outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"))},
//! )"#);
//! let mut sender = Sender::tcp(daemon.port("in"));
//! sender.send(1000);
//! daemon.expect_exactly("out", &[sender.sent()]);
//! ```

mod alone;
mod bulk;
pub mod certificates;
mod checker;
mod clock;
mod collector;
mod daemon;
pub mod handlers;
pub mod http_client;
mod http_server;
mod interrupt;
mod journald;
pub mod links;
pub mod namespace;
pub mod net;
mod numbered;
pub mod passing;
mod peer;
mod process;
pub mod procfs;
pub mod relaying;
mod scratch;
mod sender;
pub mod skip;
mod status;
mod tenant;
pub mod usual;
mod wait;
pub mod web_stack;
mod workspace;

pub use alone::alone;
pub use bulk::Bulk;
pub use checker::{DeliveryCounts, SequenceChecker};
pub use clock::ShiftedClock;
pub use collector::Collector;
pub use daemon::{Daemon, RINGLOG_PIPE, RINGLOGCTL, RINGLOGD};
pub use http_server::{HttpRequest, HttpServer, Reply};
pub use interrupt::retry_interrupted;
pub use journald::Journald;
pub use nix::sys::signal::Signal;
pub use numbered::{Numbered, Sent};
pub use peer::Peer;
pub use process::{Finished, Process, find_program, kill_tree, run, signal};
pub use scratch::Scratch;
pub use sender::{Load, Sender};
pub use status::{ProcessStatus, Status};
pub use tenant::{Tenant, as_uid};
pub use wait::{TIMEOUT, wait_for, wait_until};
pub use workspace::workspace_root;
