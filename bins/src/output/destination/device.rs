//! Destinations that have a path: Unix sockets, FIFOs and terminals. Each is a relay whose descriptor comes from
//! the supervisor.

use anyhow::Result;
use ringlog_config::plan::{self, Output};

use super::Destination;
use super::relay::{Encoding, Medium, Relay};
use crate::child::Kit;

/// A Unix datagram must fit its socket's send buffer, which is 208 KiB by default.
const MAX_DATAGRAM_BYTES: usize = 128 << 10;

pub fn open(kit: &mut Kit, output: &Output) -> Result<Box<dyn Destination>> {
    use plan::Destination as To;
    let (path, medium, encoding) = match &output.to {
        To::Unix { path } => (path, Medium::UnixDatagram, Encoding::Bare(MAX_DATAGRAM_BYTES)),
        To::UnixStream { path, framing } => (path, Medium::UnixStream, Encoding::from(*framing)),
        To::Fifo { path, .. } => (path, Medium::Fifo, Encoding::Lines),
        To::Tty { path } => (path, Medium::Terminal, Encoding::Terminal),
        _ => anyhow::bail!("output {}: it is no device", output.name),
    };
    Ok(Box::new(Relay::to_device(kit, output, path, medium, encoding)))
}
