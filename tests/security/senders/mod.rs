//! Who sent an auth line: `prove_auth`, its mark, and the budgets that keep a user from hiding what sudo says.

mod budgets;
mod proof;
mod real_programs;

use std::process::Command;

use crate::harness::{Daemon, Process, Signal, Tenant, procfs, skip, wait_until};

const USER: u32 = 5001;
const WEB: u32 = 33;

fn without_setpriv() -> bool {
    skip::without_root() || skip::without_program("setpriv")
}

/// A running process with these uids, in whose name the test sends.
struct Program {
    socket: Tenant,
    process: Process,
}

impl Program {
    fn start(daemon: &Daemon, socket: &str, real: u32, effective: u32) -> Self {
        let mut command = Command::new("setpriv");
        command.args([&format!("--ruid={real}"), &format!("--euid={effective}"), "sleep", "600"]);
        let process = Process::spawn(&mut command, &daemon.path("programs.stderr"));
        wait_until("setpriv to exec", || procfs::status_field(process.pid(), "Name").as_deref() == Some("sleep"));
        Program { socket: Tenant::connect(real, daemon.path(socket)).unwrap().with_pid(process.pid()), process }
    }

    fn send(&self, message: impl AsRef<[u8]>) {
        self.socket.send_raw(message);
    }

    fn flood(&self, header: &str, count: usize, bytes: usize) {
        let message = format!("{header}{}", "x".repeat(bytes));
        (0..count).for_each(|_| self.send(&message));
    }

    /// Its message is read only once it has gone.
    fn send_and_exit(mut self, daemon: &Daemon, message: &str) {
        daemon.signal("reader", Signal::SIGSTOP);
        self.send(message);
        self.process.terminate();
        daemon.signal("reader", Signal::SIGCONT);
    }
}

fn config(settings: &str, input: &str) -> String {
    format!(
        r#"({settings} inputs: {{"in": {input}}},
            outputs: {{"out": (from: ["in"], to: File(path: "$DIR/out"), format: Template("{{proven}} {{app}} {{msg}}"))}})"#
    )
}
