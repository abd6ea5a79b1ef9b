//! The three programs. A message goes through a reader, a worker and an output, each a crate of its own.
//! This crate joins those to the supervisor and the config.

pub mod daemon;
mod deprecated;
pub mod protocol;
mod roles;

pub use ringlog_child::confine;
pub use ringlog_ctl as ctl;

pub mod pipe {
    pub use ringlog_pipe::Options;

    pub fn main() -> std::process::ExitCode {
        ringlog_child::run_if_child(crate::roles::start).unwrap_or_else(ringlog_pipe::main)
    }
}
