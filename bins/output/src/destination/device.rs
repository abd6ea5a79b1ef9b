//! Destinations that have a path: Unix sockets, FIFOs and terminals. Each is a relay whose descriptor comes from
//! the supervisor.

use std::rc::Rc;

use anyhow::Result;
use ringlog_plan::{self as plan, Output};

use super::relay::{Encoding, Medium, Relay};
use super::{Destination, State};
use ringlog_child::ChildContext;

pub fn open(child: &mut ChildContext, output: &Output, state: Rc<State>) -> Result<Box<dyn Destination>> {
    use plan::Destination as To;
    let (path, medium, encoding) = match &output.to {
        To::Unix { path } => (path, Medium::UnixDatagram, Encoding::Bare),
        To::UnixStream { path, framing } => (path, Medium::UnixStream, Encoding::from(*framing)),
        To::Fifo { path, .. } => (path, Medium::Fifo, Encoding::Lines),
        To::Tty { path } => (path, Medium::Terminal, Encoding::Terminal),
        _ => anyhow::bail!("output {}: it is no device", output.name),
    };
    Ok(Box::new(Relay::to_device(child, state, path, medium, encoding)))
}
