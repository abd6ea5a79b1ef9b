//! `ringlogctl` and `ringlog-pipe`.

mod control;
mod pipe;
mod route;
mod spool_commands;
mod web_servers;
