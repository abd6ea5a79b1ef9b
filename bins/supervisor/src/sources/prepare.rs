//! Getting the sources for a plan. One that cannot be opened costs only its input, and is tried again.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail};
use nix::sys::stat::fstat;
use ringlog_ipc::activation::Offer;
use ringlog_plan::{Input, Plan, ProcessId, Source};

use super::{Endpoint, Held, Sources};

/// The paths that an unasked repair may touch.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Paths {
    None,
    /// All but those of open sockets and FIFOs that other users can displace.
    Trusted,
    All,
}

struct Preparation<'a> {
    old: &'a Sources,
    new: Sources,
    /// None at a start or a reload.
    repair: Option<Paths>,
    /// An input is open, or waits for a directory or an interface that is expected to come.
    can_listen: bool,
}

impl Sources {
    /// The sources for `plan`: these where they still fit, and new ones. A failure leaves these as they are.
    pub fn prepare(&self, plan: &Plan) -> Result<Sources> {
        let Preparation { new, can_listen, .. } = self.prepare_with(plan, None)?;
        if !can_listen && !new.faults.is_empty() {
            let faults: Vec<_> = new.faults.iter().map(|(input, fault)| format!("input {input}: {fault}")).collect();
            bail!("no input can be opened: {}", faults.join("; "));
        }
        Ok(new)
    }

    /// Tries again what could not be opened or has lost its path. `plan` is the one in force.
    pub fn repair(&self, plan: &Plan, paths: Paths) -> Result<Sources> {
        self.prepare_with(plan, Some(paths)).map(|preparation| preparation.new)
    }

    fn prepare_with(&self, plan: &Plan, repair: Option<Paths>) -> Result<Preparation<'_>> {
        let mut reusable: HashMap<&Endpoint, Vec<(&ProcessId, &Rc<Held>)>> = HashMap::new();
        for ((reader, _), held) in &self.held {
            reusable.entry(held.endpoint.wanted()).or_default().push((reader, held));
        }
        let mut wanted: HashMap<&str, Vec<&ProcessId>> = HashMap::new();
        for process in &plan.processes {
            process.inputs.iter().for_each(|input| wanted.entry(input).or_default().push(&process.id));
        }
        let new = Sources { manager: self.manager.clone(), ..Sources::default() };
        let mut preparation = Preparation { old: self, new, repair, can_listen: false };
        for input in &plan.inputs {
            let Some((endpoint, readers)) = Endpoint::of(input).zip(wanted.get(&*input.name)) else { continue };
            let mut old = reusable.remove(&endpoint).unwrap_or_default();
            old.sort_by_key(|(reader, _)| std::cmp::Reverse(reader.index));
            if old.is_empty() && repair.is_none() && self.manager.borrow().offers(&endpoint).all(|it| !it.is_units) {
                preparation.new.warn_of_missing_ipv4(plan, input, &endpoint);
            }
            for &reader in readers {
                let held = preparation.source(input, &endpoint, old.pop().map(|(_, held)| held), readers.len() > 1)?;
                preparation.new.held.insert((reader.clone(), input.name.clone()), held);
            }
        }
        Ok(preparation)
    }

    fn warn_of_missing_ipv4(&mut self, plan: &Plan, input: &Input, endpoint: &Endpoint) {
        let takes_ipv4_instead = |other: Endpoint| match (endpoint, other) {
            (Endpoint::Udp(own), Endpoint::Udp(other)) | (Endpoint::Tcp(own), Endpoint::Tcp(other)) => {
                other.is_ipv4() && other.port() == own.port()
            }
            _ => false,
        };
        if let Endpoint::Udp(SocketAddr::V6(address)) | Endpoint::Tcp(SocketAddr::V6(address)) = endpoint
            && address.ip().is_unspecified()
            && !plan.inputs.iter().filter_map(Endpoint::of).any(takes_ipv4_instead)
        {
            let (name, port) = (&input.name, address.port());
            self.repairs
                .push(format!("input {name}: {address} takes no IPv4; for that, add an input on 0.0.0.0:{port}"));
        }
    }
}

impl Preparation<'_> {
    fn source(&mut self, input: &Input, endpoint: &Endpoint, old: Option<&Rc<Held>>, shared: bool) -> Result<Rc<Held>> {
        let place = input.source.interface().map_or_else(|| endpoint.describe(), |_| input.source.to_string());
        let (name, old_fault) = (&input.name, self.old.faults.get(&input.name));
        let open = || self.open(input, endpoint, old, shared);
        let (held, fault) = match old {
            Some(old) if self.repair.is_some_and(|paths| paths < paths_needed(old)) => {
                (old.clone(), old_fault.cloned())
            }
            Some(old) if old.is_displaced() => {
                let lost = match endpoint {
                    Endpoint::Kernel(_) => "the process that calls klogctl has ended".to_owned(),
                    _ => format!("{place} was deleted or replaced"),
                };
                match old.clear_the_way().and_then(|note| Ok((open()?, note))) {
                    Ok((held, note)) => {
                        self.new.tenant_displaced |= paths_needed(old) == Paths::All;
                        self.new.repairs.push(format!("input {name}: {lost}, and has been made again{note}"));
                        (held, None)
                    }
                    // Those who have it open can still use it.
                    Err(error) => (old.clone(), Some(format!("{lost}, and cannot be made again: {error}"))),
                }
            }
            Some(old) if !old.is_placeholder() => {
                let adjusted =
                    if self.repair.is_none() || old_fault.is_some() { old.adjust(input, shared) } else { Ok(()) };
                (old.clone(), adjusted.err().map(|error| format!("cannot apply its settings to {place}: {error}")))
            }
            _ => match open() {
                Ok(held) => {
                    self.can_listen = true;
                    if old_fault.is_some() {
                        tracing::info!("input {name}: now listening on {place}");
                    }
                    (held, None)
                }
                Err(error) if old.is_none() && self.repair.is_none() && is_fatal(&error, endpoint) => {
                    return Err(anyhow!(error).context(format!("input {name}: cannot open {place}")));
                }
                Err(error) => {
                    self.can_listen |= old.is_some() || is_expected(&error, input);
                    let held = old.cloned().map_or_else(|| Held::placeholder(endpoint.clone()).map(Rc::new), Ok)?;
                    (held, Some(format!("cannot open {place}: {error}")))
                }
            },
        };
        self.can_listen |= !held.is_placeholder();
        if let Some(fault) = fault.filter(|_| !self.new.faults.contains_key(name)) {
            if self.repair.is_none() || old_fault != Some(&fault) {
                self.new.repairs.push(format!("input {name}: {fault}; it is tried again every few seconds"));
            }
            self.new.faults.insert(name.clone(), fault);
        }
        Ok(held)
    }

    fn open(&self, input: &Input, endpoint: &Endpoint, old: Option<&Rc<Held>>, shared: bool) -> io::Result<Rc<Held>> {
        let (manager, identity) =
            (self.old.manager.borrow(), |it: &OwnedFd| fstat(it).map(|it| (it.st_dev, it.st_ino)));
        let in_use = self.old.held.values().chain(self.new.held.values());
        let is_free =
            |offer: &Offer| in_use.clone().all(|held| identity(&held.descriptor) != identity(offer.descriptor));
        match manager.offers(endpoint).find(is_free) {
            Some(offer) => Held::adopt(input, endpoint.clone(), offer, shared).map(Rc::new),
            // One reader gets all that comes to a unit's socket.
            None if manager.offers(endpoint).any(|offer| offer.is_units) => {
                old.cloned().map_or_else(|| Held::placeholder(endpoint.clone()).map(Rc::new), Ok)
            }
            None => Held::open(input, endpoint.clone(), shared, self.old).map(Rc::new),
        }
    }
}

fn paths_needed(held: &Held) -> Paths {
    match held.location.get() {
        Some(location) if !location.is_trusted => Paths::All,
        _ if held.endpoint.path().is_some() => Paths::Trusted,
        _ => Paths::None,
    }
}

/// Another program has the socket, or the daemon was started by the wrong user. Waiting would only hide that.
fn is_fatal(error: &io::Error, endpoint: &Endpoint) -> bool {
    let is_port = matches!(endpoint, Endpoint::Udp(_) | Endpoint::Tcp(_));
    error.kind() == io::ErrorKind::AddrInUse
        || (error.kind() == io::ErrorKind::PermissionDenied && is_port && !nix::unistd::geteuid().is_root())
}

fn is_expected(error: &io::Error, input: &Input) -> bool {
    match &input.source {
        Source::Unix(unix) | Source::UnixStream(unix, _) => {
            error.kind() == io::ErrorKind::NotFound && !unix.create_folder
        }
        source => source.is_network() && error.raw_os_error() == Some(nix::libc::ENODEV),
    }
}
