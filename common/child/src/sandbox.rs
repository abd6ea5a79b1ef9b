//! Confines a child to what its assignment needs: resource limits, then Landlock, then seccomp.

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail};
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;
use ringlog_ipc::{Assignment, Descriptor, FromChild, SandboxPolicy, system_paths};
use ringlog_plan::SandboxMode;
use ringlog_sys::sandbox::{self, Ability, Landlocked, PathAccess, Reach};
use ringlog_syslog::Severity;

/// Private memory, for a process whose use of it does not grow with its connections.
const MAX_MEMORY: u64 = 4 << 30;
const LOCATE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// Confines the calling thread for good. A violation is reported on `channel`, and ends the process.
/// Returns the names of the layers in force.
pub fn confine(
    assignment: &Assignment,
    descriptors: &HashMap<Descriptor, OwnedFd>,
    channel: BorrowedFd<'static>,
) -> Result<Vec<String>> {
    if assignment.sandbox == SandboxMode::Off {
        return Ok(Vec::new());
    }
    let (policy, required) = (SandboxPolicy::of(assignment), assignment.sandbox == SandboxMode::Required);
    let memory = (!policy.holds_connections).then_some(MAX_MEMORY);
    sandbox::limit_resources(policy.abilities.contains(&Ability::Threads), memory).context("cannot set limits")?;
    let reach = Reach { paths: paths(&policy, assignment, descriptors), tcp: policy.tcp, udp: policy.udp };
    let Landlocked { paths, tcp, unix, udp } = attempt("Landlock", required, reach.enforce())?.unwrap_or_default();
    if required && !(paths && tcp) {
        bail!(
            "`sandbox: Required` needs Landlock for paths and TCP ports, which this kernel does not offer; \
             use Linux 6.7 or later with `landlock` in its `lsm=` list, or set `sandbox: BestEffort`"
        );
    }
    let report = FromChild::Log(Severity::ERR, "sandbox violation: the system call @ is not allowed".to_owned());
    let report = serde_json::to_string(&report)?;
    let (before, after) = report.split_once('@').context("no place for the call's name")?;
    sandbox::report_violations(channel, before, after)?;
    let seccomp = attempt("seccomp", required, sandbox::allow_only(&Vec::from_iter(policy.abilities)))?.is_some();
    let layers = [
        ("limits", true),
        ("seccomp", seccomp),
        ("landlock-paths", paths),
        ("landlock-tcp", tcp),
        ("landlock-udp", udp),
        ("landlock-unix", unix),
    ];
    Ok(layers.into_iter().filter(|(_, in_force)| *in_force).map(|(name, _)| name.to_owned()).collect())
}

fn attempt<T>(layer: &str, required: bool, result: std::io::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if required => bail!("`sandbox: Required` needs {layer}: {error}; or set `sandbox: BestEffort`"),
        Err(error) => {
            tracing::warn!("running without {layer}: {error}");
            Ok(None)
        }
    }
}

/// A path that this machine lacks needs no rule.
fn paths(
    policy: &SandboxPolicy,
    assignment: &Assignment,
    given: &HashMap<Descriptor, OwnedFd>,
) -> Vec<(OwnedFd, PathAccess)> {
    let resolves = policy.abilities.contains(&Ability::Resolve);
    let system = [
        (policy.zones.then(system_paths::zones), PathAccess::Read),
        (policy.authorities.then(system_paths::authorities), PathAccess::Read),
        (resolves.then(system_paths::resolver), PathAccess::Read),
        (resolves.then(system_paths::resolver_sockets), PathAccess::Connect),
    ];
    let named = system.iter().flat_map(|(paths, access)| paths.iter().flatten().map(|path| (path, *access)));
    let named = named.filter_map(|(path, access)| Some((open(path, LOCATE, Mode::empty()).ok()?, access)));
    let spool = |queue: &String, path: &str| {
        openat(given.get(&Descriptor::Spool(queue.clone()))?, path, LOCATE, Mode::empty()).ok()
    };
    let taken = policy.taken_spools.iter().filter_map(|queue| spool(queue, ".")).map(|spool| (spool, PathAccess::Read));
    // The directory above holds this producer's spools alone, those of later assignments too.
    let own = assignment.gives.iter().find_map(|queue| spool(&queue.name, ".."));
    let stores = assignment.stores().iter().filter_map(|&store| given.get(&Descriptor::Store(store))?.try_clone().ok());
    let stores = stores.map(|store| (store, PathAccess::Tree));
    named.chain(taken).chain(own.map(|dir| (dir, PathAccess::Spool))).chain(stores).collect()
}
