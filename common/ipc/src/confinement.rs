//! What the supervisor gives up once its inputs are open: most capabilities, and most system calls. That is for good,
//! so it binds every later config, and every binary that an upgrade executes.

use anyhow::{Context, Result, bail, ensure};
use ringlog_plan::{Input, Plan, Source};
use ringlog_sys::privilege::{capabilities, limit_bounding_set, set_capabilities};
use ringlog_sys::sandbox::{confine_supervisor, supervisor_calls};
use serde::{Deserialize, Serialize};

/// Numbered as in `linux/capability.h`.
#[derive(Clone, Copy)]
enum Capability {
    Chown = 0,
    DacOverride = 1,
    Fowner = 3,
    Kill = 5,
    Setgid = 6,
    Setuid = 7,
    Setpcap = 8,
    NetBindService = 10,
    NetAdmin = 12,
    SysResource = 24,
    Syslog = 34,
}

const ALWAYS: [Capability; 8] = [
    // Children drop their ids and their bounding set.
    Capability::Setuid,
    Capability::Setgid,
    Capability::Setpcap,
    // The watchdog kills processes of other uids.
    Capability::Kill,
    // Spools, log files and sockets have other owners.
    Capability::DacOverride,
    Capability::Chown,
    Capability::Fowner,
    // Descriptors on their way to children count against a limit that all of root's processes share.
    Capability::SysResource,
];
/// What a container can withhold without failing the start, and the cost of that.
const MISSED: [(Capability, &str); 4] = [
    (Capability::Kill, "CAP_KILL, the watchdog cannot end a child that is stuck"),
    (Capability::DacOverride, "CAP_DAC_OVERRIDE, the daemon may be refused spools and files that have other owners"),
    (Capability::Chown, "CAP_CHOWN, no file, socket or index can be given its owner"),
    (Capability::Fowner, "CAP_FOWNER, no file of another owner gets its mode"),
];
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Confinement {
    /// A bit for each capability.
    given_up: u64,
    /// Whether it has its seccomp filter. None until it has tried.
    pub has_filter: Option<bool>,
    /// What that allows.
    calls: Vec<String>,
}

impl Capability {
    fn bit(self) -> u64 {
        1 << self as u32
    }
}

impl Confinement {
    pub fn give_up_capabilities(&mut self, plan: &Plan) -> Result<()> {
        if !nix::unistd::geteuid().is_root() {
            return Ok(());
        }
        let to_open = needs(plan).map(|(_, (capability, _))| capability);
        // A reload sets receive buffers again. Without this, one only stops at `net.core.rmem_max`.
        let has_udp = plan.inputs.iter().any(|input| matches!(input.source, Source::Udp { .. }));
        let needed = ALWAYS.into_iter().chain(to_open).chain(has_udp.then_some(Capability::NetAdmin));
        let needed = needed.fold(0, |set, capability| set | capability.bit());
        let held = capabilities().context("cannot read the daemon's capabilities")?;
        let has = |capability: Capability| held & capability.bit() != 0;
        if plan.settings.user.is_some() {
            ensure!(
                has(Capability::Setpcap),
                "a root daemon needs CAP_SETPCAP too, or else neither CAP_SETUID nor CAP_SETGID"
            );
            for (_, lack) in MISSED.into_iter().filter(|&(capability, _)| !has(capability)) {
                tracing::warn!("without {lack}");
            }
        }
        self.given_up = held & !needed;
        // Root regains its bounding set by executing a program, as each child does. One that stays root renounces it again.
        let limited = if has(Capability::Setpcap) { limit_bounding_set(needed) } else { Ok(()) };
        limited.and_then(|()| set_capabilities(held & needed)).context("cannot give up capabilities")
    }

    pub fn install_filter(&mut self) -> std::io::Result<()> {
        confine_supervisor().map(|()| (self.has_filter, self.calls) = (Some(true), supervisor_calls()))
    }

    /// Refuses a plan that needs a capability which was given up.
    pub fn check_plan(&self, plan: &Plan) -> Result<()> {
        match needs(plan).find(|(_, (capability, _))| self.given_up & capability.bit() != 0) {
            Some((subject, (_, need))) => bail!("{subject}: {need}, which was given up at the start"),
            None => Ok(()),
        }
    }

    /// Refuses this release if it needs more than the one that confined the process.
    pub fn check_release(&self) -> Result<()> {
        ensure!(
            ALWAYS.iter().all(|it| self.given_up & it.bit() == 0),
            "the new binary needs a capability that was given up"
        );
        let name = |call: &str| call.split(' ').next().unwrap_or_default().to_owned();
        let is_refused = |call: &String| !self.calls.contains(call) && !self.calls.contains(&name(call));
        match supervisor_calls().into_iter().find(is_refused).filter(|_| self.has_filter == Some(true)) {
            Some(call) => {
                bail!("the new binary needs the system call {}, which the daemon's seccomp filter refuses", name(&call))
            }
            None => Ok(()),
        }
    }
}

/// A capability, and what it is needed for.
type Need = (Capability, &'static str);

/// Each with the part of the config that has it.
fn needs(plan: &Plan) -> impl Iterator<Item = (String, Need)> {
    let of_inputs =
        plan.inputs.iter().filter_map(|it| needed_to_open(it).map(|need| (format!("input {}", it.name), need)));
    let of_metrics = plan.settings.metrics_listen.and_then(|address| needed_to_bind(address.port()));
    of_inputs.chain(of_metrics.map(|need| ("metrics".to_owned(), need)))
}

fn needed_to_open(input: &Input) -> Option<Need> {
    let port = match &input.source {
        Source::Kernel(_) => return Some((Capability::Syslog, "the kernel's log needs CAP_SYSLOG")),
        Source::Udp { listen, .. } => listen.port(),
        Source::Tcp(tcp) | Source::Relp(tcp) => tcp.listen.port(),
        _ => return None,
    };
    needed_to_bind(port)
}

fn needed_to_bind(port: u16) -> Option<Need> {
    let need = (Capability::NetBindService, "a port below 1024 needs CAP_NET_BIND_SERVICE");
    (port < FIRST_UNPRIVILEGED_PORT).then_some(need)
}
