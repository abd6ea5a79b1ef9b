//! Destinations other than files. Each can be slow or unreachable, so none may ever block.

mod device;
#[cfg(feature = "kafka")]
mod kafka;
mod monitor;
mod notify;
mod program;
mod relay;
mod state;

use std::rc::Rc;

use anyhow::Result;
use ringlog_plan::{self as plan, Output};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Record;

use monitor::Monitor;
use ringlog_child::{ChildContext, Received};
use state::State;

/// Takes lines in order, and says how many of them no longer need to be kept.
///
/// It reports the faults that it knows of to its [`State`]. A [`Monitor`] finds the rest, and its lane keeps the counters.
pub trait Destination {
    /// Whether it wants another frame's worth of lines. The rest wait in the queue.
    fn has_room(&self) -> bool;

    /// Longer lines are cut before it gets them.
    fn max_line_bytes(&self) -> usize {
        usize::MAX
    }

    /// `line` has no final newline.
    fn accept(&mut self, line: &[u8], record: &Record);

    /// Does all the input and output that is possible now. It is called after every frame and every sleep.
    fn advance(&mut self);

    /// How many lines, counted from the first ever accepted, are all delivered or given up on.
    fn settled(&self) -> u64;

    /// How many lines after the settled ones are delivered or given up on.
    fn done_out_of_turn(&self) -> u64 {
        0
    }

    /// Whether this line, which is not settled, is one of those.
    fn is_done(&self, _line: u64) -> bool {
        false
    }

    /// How many lines in all it has given up on.
    fn abandoned(&self) -> u64 {
        0
    }

    /// Says what [`Destination::advance`] is waiting for.
    fn register(&mut self, poll: &mut PollSet);

    /// False once an attempt to reach it has failed, and until one succeeds.
    fn is_reachable(&self) -> bool;

    /// Sends no further line. Returns whether none is left half sent or unacknowledged; it is called until then.
    fn wind_down(&mut self) -> bool;

    fn handle(&mut self, _order: &Received) {}
}

pub fn open(child: &mut ChildContext, output: &Output) -> Result<Box<dyn Destination>> {
    use plan::Destination as To;
    let state = Rc::new(State::new(child.link.clone(), &output.name));
    let open = match &output.to {
        To::Udp(_) | To::Tcp(_) | To::Relp(_) => relay::open,
        To::Unix { .. } | To::UnixStream { .. } | To::Fifo { .. } | To::Tty { .. } => device::open,
        To::Notify { .. } => notify::open,
        To::Program(_) => program::open,
        #[cfg(feature = "kafka")]
        To::Kafka(_) => kafka::open,
        #[cfg(not(feature = "kafka"))]
        To::Kafka(_) => return Err(without_kafka(output)),
        To::File(_) => anyhow::bail!("output {}: a file has no queue of its own", output.name),
    };
    Ok(Box::new(Monitor::new(open(child, output, state.clone())?, state)))
}

/// Refuses a plan with a destination that this build leaves out.
pub fn check_build(plan: &plan::Plan) -> Result<()> {
    let is_left_out = |output: &&Output| matches!(output.to, plan::Destination::Kafka(_)) && !cfg!(feature = "kafka");
    plan.outputs.iter().find(is_left_out).map_or(Ok(()), |output| Err(without_kafka(output)))
}

fn without_kafka(output: &Output) -> anyhow::Error {
    anyhow::anyhow!("output {}: this ringlogd was built without Kafka; build it with `--features kafka`", output.name)
}
