//! Refuses two inputs that need one address, and two outputs that cannot share their file.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ringlog_plan::{Destination, FileTarget, Input, Plan, Source};

use crate::error::{Error, Result};

/// What an input needs for itself alone.
#[derive(PartialEq, Eq, Hash)]
enum Claim<'a> {
    Path(&'a Path),
    UdpPort(u16),
    TcpPort(u16),
    Stdin,
    Stats,
}

pub(super) fn check(plan: &Plan) -> Result<()> {
    check_inputs(&plan.inputs)?;
    check_metrics_port(plan)?;
    check_files(plan)
}

fn check_metrics_port(plan: &Plan) -> Result<()> {
    let has_port = |input: &&Input| match (claim(&input.source), plan.settings.metrics_listen) {
        (Some((Claim::TcpPort(port), Some(taken))), Some(wanted)) => port == wanted.port() && overlap(taken, wanted),
        _ => false,
    };
    let Some(input) = plan.inputs.iter().find(has_port) else { return Ok(()) };
    Err(Error::new(format!("input {:?} already reads {}", input.name, input.source))
        .hint("give the metrics a port of their own")
        .at(&["metrics", "listen"]))
}

fn claim(source: &Source) -> Option<(Claim<'_>, Option<SocketAddr>)> {
    Some(match source {
        Source::Unix(socket) | Source::UnixStream(socket, _) => (Claim::Path(&socket.path), None),
        Source::Fifo { path, .. } => (Claim::Path(path), None),
        Source::Tail(tail) => (Claim::Path(Path::new(&tail.path)), None),
        Source::Kernel(kernel) => (Claim::Path(&kernel.path), None),
        Source::Udp { listen, .. } => (Claim::UdpPort(listen.port()), Some(*listen)),
        Source::Tcp(tcp) | Source::Relp(tcp) => (Claim::TcpPort(tcp.listen.port()), Some(tcp.listen)),
        Source::Stdin { .. } => (Claim::Stdin, None),
        Source::Stats(_) => (Claim::Stats, None),
        Source::Journal(_) | Source::Internal => return None,
    })
}

fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let has_wildcard = one.ip().is_unspecified() || other.ip().is_unspecified();
    one.port() != 0 && (one == other || has_wildcard && one.is_ipv4() == other.is_ipv4())
}

fn check_inputs(inputs: &[Input]) -> Result<()> {
    let mut claims: HashMap<Claim, Vec<(&Input, Option<SocketAddr>)>> = HashMap::new();
    for input in inputs {
        let Some((claim, address)) = claim(&input.source) else { continue };
        let claimants = claims.entry(claim).or_default();
        let clashes = |other: Option<SocketAddr>| address.zip(other).is_none_or(|(one, other)| overlap(one, other));
        let is_elsewhere =
            |earlier: &Input| earlier.source.interface().zip(input.source.interface()).is_some_and(|(a, b)| a != b);
        if let Some((earlier, _)) = claimants.iter().find(|(earlier, other)| clashes(*other) && !is_elsewhere(earlier))
        {
            let error = Error::new(format!("input {:?} already reads {}", earlier.name, earlier.source))
                .hint("give each input an address of its own; any number of outputs can take one input");
            return Err(match &input.admission.tenant {
                Some(tenant) => error.at(&["tenants", tenant, "socket"]),
                None => error.at(&["inputs", &input.name, if address.is_some() { "listen" } else { "path" }]),
            });
        }
        claimants.push((input, address));
    }
    Ok(())
}

fn check_files(plan: &Plan) -> Result<()> {
    let tenants: HashSet<&str> = plan.tenants.iter().map(|tenant| tenant.name.as_str()).collect();
    let mut first_writers: HashMap<PathBuf, (&str, &FileTarget)> = HashMap::new();
    for output in &plan.outputs {
        let Destination::File(file) = &output.to else { continue };
        let (name, first) = *first_writers.entry(file.path.to_string().into()).or_insert((&output.name, file));
        if name == output.name {
            continue;
        }
        let error = Error::new(format!("output {name:?} also writes {}", file.path));
        if let Some(tenant) = output.name.strip_prefix("tenant-").filter(|tenant| tenants.contains(tenant)) {
            return Err(error.hint("give the tenant a file of its own").at(&["tenants", tenant, "file"]));
        }
        let rotations_differ = first.rotate.zip(file.rotate).is_some_and(|(one, other)| one != other);
        if rotations_differ || first.readers != file.readers {
            let key = if rotations_differ { "rotate" } else { "readable_by" };
            let hint = format!("give both the same `{key}`, or use two files");
            return Err(error.hint(hint).at(&["outputs", &output.name, "to", key]));
        }
    }
    Ok(())
}
