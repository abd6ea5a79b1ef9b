//! The loop for systemd's journal, which it reads through `journalctl`.
//!
//! It trusts the fields that journald adds, and no others. The bookmark holds an entry's cursor and its position, so
//! after a SIGKILL the successor gives the entries that follow the same positions, and each queue skips what it has.

mod input;
mod journalctl;
mod place;
mod progress;
mod submit;

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use input::JournalInput;
use ringlog_child::{ChildContext, Received};
use ringlog_ipc::{Drain, ToChild};
use ringlog_sys::poll::PollSet;

use crate::downstream::Downstream;
use crate::input::InputState;
use crate::read_loop::ReadLoop;

/// How long a stop goes on reading. The rest stays in the journal.
const LAST_READ: Duration = Duration::from_secs(2);

struct JournalLoop(Vec<JournalInput>);

pub fn start(child: &ChildContext, inputs: &[Rc<InputState>], out: &Downstream) -> Result<Box<dyn ReadLoop>> {
    let each = inputs.iter().map(|input| JournalInput::new(child, inputs, input.clone(), out));
    Ok(Box::new(JournalLoop(each.collect::<Result<_>>()?)))
}

impl ReadLoop for JournalLoop {
    fn read(&mut self, out: &mut Downstream) -> Result<usize> {
        Ok(self.0.iter_mut().map(|input| input.read(out)).sum())
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.0.iter().for_each(|input| input.register(poll));
    }

    fn handle(&mut self, received: &Received) {
        if matches!(received.order, ToChild::CheckBookmarks | ToChild::Reopen) {
            self.0.iter_mut().for_each(|input| input.bookmark.check());
        }
    }

    /// A journal in `/run` does not outlast a shutdown, so a stop reads to its end.
    fn finish(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        let deadline = Instant::now() + LAST_READ.min(drain.budget / 2);
        for input in &mut self.0 {
            if drain.ending.closes_sockets() {
                input.read_to_end(out, deadline);
            }
            input.finish(out);
        }
        Ok(())
    }
}
