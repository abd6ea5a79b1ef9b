//! The capabilities that the supervisor keeps. It gives up the rest once its inputs are open, and for good.

use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use ringlog_plan::{Input, Plan, Source};
use ringlog_sys::privilege::{capabilities, limit_bounding_set, set_capabilities};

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
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

static GIVEN_UP: OnceLock<u64> = OnceLock::new();

impl Capability {
    fn bit(self) -> u64 {
        1 << self as u32
    }
}

pub fn keep_what_is_needed(plan: &Plan) -> Result<()> {
    if plan.settings.user.is_none() {
        return Ok(());
    }
    let to_open = plan.inputs.iter().filter_map(needed_to_open).map(|(capability, _)| capability);
    // A reload sets receive buffers again. Without this, one only stops at `net.core.rmem_max`.
    let has_udp = plan.inputs.iter().any(|input| matches!(input.source, Source::Udp { .. }));
    let needed = ALWAYS.into_iter().chain(to_open).chain(has_udp.then_some(Capability::NetAdmin));
    let needed = needed.fold(0, |set, capability| set | capability.bit());
    let shrink = || {
        let held = capabilities()?;
        GIVEN_UP.get_or_init(|| held & !needed);
        // Root regains its bounding set by executing a program, as each child does.
        limit_bounding_set(needed).and_then(|()| set_capabilities(held & needed))
    };
    shrink().context("cannot give up capabilities; a root daemon needs CAP_SETPCAP, CAP_SETUID and CAP_SETGID")
}

/// Refuses a reload that needs a capability which was given up at the start.
pub fn check_reload(plan: &Plan) -> Result<()> {
    let given_up = GIVEN_UP.get().copied().unwrap_or(0);
    for input in &plan.inputs {
        if let Some((_, need)) = needed_to_open(input).filter(|(capability, _)| given_up & capability.bit() != 0) {
            bail!("input {}: {need}, which was given up at the start; restart the daemon to add it", input.name);
        }
    }
    Ok(())
}

fn needed_to_open(input: &Input) -> Option<(Capability, &'static str)> {
    let port = match &input.source {
        Source::Kernel(_) => return Some((Capability::Syslog, "the kernel's log needs CAP_SYSLOG")),
        Source::Udp { listen, .. } => listen.port(),
        Source::Tcp(tcp) | Source::Relp(tcp) => tcp.listen.port(),
        _ => return None,
    };
    let need = (Capability::NetBindService, "a port below 1024 needs CAP_NET_BIND_SERVICE");
    (port < FIRST_UNPRIVILEGED_PORT).then_some(need)
}
