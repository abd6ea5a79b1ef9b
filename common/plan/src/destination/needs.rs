//! What a destination must declare. Nothing here has a default, so the compiler names whatever a new one leaves out.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use ringlog_sys::sandbox::{Ability, Ports};
use ringlog_syslog::{Format, PathTemplate, Template};

use super::targets::{Address, Relay};
use crate::tls::TlsClient;

pub const NO_PORTS: Ports = Ports::Only(BTreeSet::new());

/// The checked settings of one kind of destination.
pub trait Target: Sized {
    /// Its keys, as a config has them. Declare it with `section!`, under the name of its variant.
    type Written;

    fn check<C: Checker>(written: &Self::Written) -> Result<Self, C::Error>;
    /// Names the output in an rsyslog or sysklogd config. A change orphans the spools of every host that upgrades.
    fn stable_name(written: &Self::Written) -> String;
    /// For `--check`, with no secrets.
    fn describe(&self) -> String;
    fn needs(&self) -> Needs<'_>;
    fn profile(&self) -> Profile<'_>;
}

/// The checks that the config lends to a [`Target`]. Each error points at the line of its `key` or `keys`.
pub trait Checker {
    type Error;

    fn refuse(key: &str, fault: &str, hint: &str) -> Self::Error;
    /// Makes a relative path absolute. `keys` lead to it, outermost first.
    fn absolute_path(keys: &[&str], path: &Path) -> Result<PathBuf, Self::Error>;
    fn addresses(key: &str, texts: &[String], default_port: u16) -> Result<Vec<Address>, Self::Error>;
    fn template(key: &str, text: &str) -> Result<Template, Self::Error>;
    fn tls(tls: &Option<TlsClient>) -> Result<Option<TlsClient>, Self::Error>;
    /// The least and the most are both allowed.
    fn within<T: Copy + PartialOrd + Display>(key: &str, value: T, least: T, most: T) -> Result<T, Self::Error>;
}

/// What a destination needs of the host. The sandbox and root's helpers allow it nothing else.
pub struct Needs<'a> {
    /// The hosts that its driver may look up with `NameRequest::Resolve`, which takes no ability. The driver must parse
    /// an IP address itself, since housekeeping is not started for one.
    pub hosts: Vec<&'a str>,
    pub tls: Option<&'a TlsClient>,
    /// Otherwise a library of its own reads the files of `tls`, and the system's authorities.
    pub uses_rustls: bool,
    /// It reads the system's certificate authorities.
    pub system_authorities: bool,
    /// Those besides the files of `tls`. The driver gets them with `Request::OpenSecret`; `--check` does not open them.
    pub other_secrets: Vec<&'a Path>,
    /// The system calls of its driver. Any other call ends the process.
    pub abilities: &'static [Ability],
    /// The remote ports that it connects to.
    pub tcp: Ports,
    pub udp: Ports,
}

impl<'a> Needs<'a> {
    /// The keys, certificates and passwords that root opens for it.
    pub fn secret_files(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        let of_tls = self.tls.into_iter().flat_map(|tls| [&tls.ca, &tls.certificate, &tls.key]);
        of_tls.filter_map(Option::as_deref).chain(self.other_secrets.clone())
    }

    /// For one that only writes to descriptors that root opens for it.
    pub(super) fn local(abilities: &'static [Ability]) -> Self {
        Needs {
            hosts: Vec::new(),
            tls: None,
            uses_rustls: false,
            system_authorities: false,
            other_secrets: Vec::new(),
            abilities,
            tcp: NO_PORTS,
            udp: NO_PORTS,
        }
    }

    pub(super) fn of_relay(relay: &'a Relay, transport: Transport) -> Self {
        let ports = Ports::Only(relay.addresses.iter().map(|address| address.port).collect());
        let (abilities, tcp, udp): (&[_], _, _) = match transport {
            Transport::Udp => (&[Ability::ConnectUdp], NO_PORTS, ports),
            Transport::Tcp | Transport::Relp => (&[Ability::ConnectTcp], ports, NO_PORTS),
        };
        let (hosts, tls) = (relay.addresses.iter().map(|address| &*address.host).collect(), relay.tls.as_ref());
        let system_authorities = tls.is_some_and(|tls| tls.ca.is_none());
        Needs { hosts, tls, uses_rustls: true, system_authorities, other_secrets: Vec::new(), abilities, tcp, udp }
    }
}

/// What the checks and the layout of processes must know of a destination.
pub struct Profile<'a> {
    pub default_format: Format,
    pub placement: Placement,
    pub endpoint: Endpoint<'a>,
    /// It can refuse single records, which become dead letters.
    pub can_refuse: bool,
}

/// Which process writes it. An output that is not a file gets a pool of its own name, unless it names another.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// An output process; or, in models 1 to 3, whichever process parses.
    AnyProcess,
    /// An output process, in every model.
    OutputProcess,
    NotifyProcess,
}

/// Where its lines end up. That shows loops through the daemon's own inputs, and paths that need a single writer.
pub enum Endpoint<'a> {
    File(&'a PathTemplate),
    Socket(&'a Path),
    Fifo(&'a Path),
    Terminal(&'a Path),
    /// A descriptor that the daemon was started with, under its usual path.
    Shared(&'a Path),
    /// Whatever a network input would take for messages, even if it is not strictly syslog.
    Syslog(Transport, &'a [Address]),
    /// Nothing that an input could read.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
    Relp,
}
