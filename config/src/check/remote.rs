//! Destinations on other machines: relays, and the checks that the plan's list of destinations borrows.

use std::fmt::Display;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use ringlog_plan::{Address, Checker, Relay, RelayFraming, TlsClient, Transport, UdpOptions, parse_fingerprint};
use ringlog_syslog::Template;

use super::{absolute, absolute_if_set, limits};
use crate::error::{At, Error, Result};
use crate::written::{self, Size};

pub(super) fn relay(relay: &written::Relay, transport: Transport) -> Result<Relay> {
    refuse_foreign_keys(relay, transport)?;
    let default_port = match transport {
        Transport::Relp => 2514,
        Transport::Tcp if relay.tls.is_some() => 6514,
        Transport::Tcp | Transport::Udp => 514,
    };
    let addresses = match (&relay.address, relay.addresses.is_empty()) {
        (Some(one), true) => vec![address(one, default_port).at(&["address"])?],
        (None, false) => Checks::addresses("addresses", &relay.addresses, default_port)?,
        _ => {
            let error = Error::new("a relay needs either `address` or `addresses`");
            return Err(error.hint("write `address: \"logs.example.org:514\"`"));
        }
    };
    Ok(Relay {
        udp: udp_options(relay, &addresses)?,
        addresses,
        strategy: relay.strategy,
        framing: relay.framing,
        tls: Checks::tls(&relay.tls)?,
        window: limits::WINDOW.or("window", relay.window, 1024)?,
        max_datagram: limits::DATAGRAM_SIZE.or("max_datagram", relay.max_datagram, Size(65_507))?.0 as u32,
        max_length: limits::MESSAGE_SIZE.if_set("max_length", relay.max_length)?.map(|Size(bytes)| bytes as u32),
        keep_newlines: relay.keep_newlines,
    })
}

fn udp_options(relay: &written::Relay, addresses: &[Address]) -> Result<UdpOptions> {
    let (ttl, interface) = (relay.multicast_ttl, &relay.multicast_interface);
    if let Some(name) = interface.as_ref().filter(|name| !limits::is_word(name, limits::MAX_INTERFACE_BYTES, "/:")) {
        let error = Error::new(format!("{name:?} is not an interface's name")).hint("write one such as \"eth0\"");
        return Err(error.at(&["multicast_interface"]));
    }
    let is_unicast = |address: &Address| address.host.parse::<IpAddr>().is_ok_and(|ip| !ip.is_multicast());
    if let Some(key) = ttl.map(|_| "multicast_ttl").or(interface.as_ref().map(|_| "multicast_interface"))
        && addresses.iter().all(is_unicast)
    {
        let error = Error::new(format!("{} is not a multicast group", addresses[0].host));
        return Err(error.hint(format!("remove `{key}`")).at(&[key]));
    }
    Ok(UdpOptions {
        ignore_refusals: relay.ignore_refusals,
        multicast_ttl: limits::TTL.if_set("multicast_ttl", ttl)?,
        multicast_interface: interface.clone(),
    })
}

fn refuse_foreign_keys(relay: &written::Relay, transport: Transport) -> Result<()> {
    let keys = [
        ("tls", relay.tls.is_some() && transport == Transport::Udp, "Tcp and Relp"),
        ("framing", relay.framing != RelayFraming::Lines && transport != Transport::Tcp, "Tcp"),
        ("window", relay.window.is_some() && transport != Transport::Relp, "Relp"),
        ("max_datagram", relay.max_datagram.is_some() && transport != Transport::Udp, "Udp"),
        ("max_length", relay.max_length.is_some() && transport == Transport::Udp, "Tcp and Relp; use `max_datagram`"),
        ("keep_newlines", relay.keep_newlines && transport == Transport::Udp, "Tcp and Relp"),
        ("ignore_refusals", relay.ignore_refusals && transport != Transport::Udp, "Udp"),
        ("multicast_ttl", relay.multicast_ttl.is_some() && transport != Transport::Udp, "Udp"),
        ("multicast_interface", relay.multicast_interface.is_some() && transport != Transport::Udp, "Udp"),
    ];
    if relay.keep_newlines && transport == Transport::Tcp && relay.framing == RelayFraming::Lines {
        let error = Error::new("with this framing, a newline in a message would begin another message");
        return Err(error.hint("add `framing: OctetCounted`").at(&["keep_newlines"]));
    }
    keys.into_iter().find(|&(_, is_foreign, _)| is_foreign).map_or(Ok(()), |(key, _, owner)| {
        Err(Error::new(format!("a {transport:?} relay has no `{key}`")).hint(format!("it is for {owner}")).at(&[key]))
    })
}

pub(super) struct Checks;

impl Checker for Checks {
    type Error = Error;

    fn refuse(key: &str, fault: &str, hint: &str) -> Error {
        Error::new(fault).hint(hint).at(&[key])
    }

    fn absolute_path(keys: &[&str], path: &Path) -> Result<PathBuf> {
        let (key, outer) = keys.split_last().unwrap_or((&"path", &[]));
        absolute(key, path).at(outer)
    }

    fn addresses(key: &str, texts: &[String], default_port: u16) -> Result<Vec<Address>> {
        limits::ADDRESSES.check_length(key, texts.len())?;
        texts.iter().map(|text| address(text, default_port).at(&[key, text])).collect()
    }

    fn template(key: &str, text: &str) -> Result<Template> {
        text.parse::<Template>().at(&[key])
    }

    fn tls(tls: &Option<TlsClient>) -> Result<Option<TlsClient>> {
        tls.as_ref().map(tls_client).transpose().at(&["tls"])
    }

    fn within<T: Copy + PartialOrd + Display>(key: &str, value: T, least: T, most: T) -> Result<T> {
        limits::Limit(least, most).check(key, value)
    }
}

fn tls_client(tls: &TlsClient) -> Result<TlsClient> {
    if tls.certificate.is_some() != tls.key.is_some() {
        return Err(Error::new("`certificate` and `key` go together").hint("give both, or neither"));
    }
    fingerprints(&tls.fingerprints)?;
    Ok(TlsClient {
        ca: absolute_if_set("ca", &tls.ca)?,
        certificate: absolute_if_set("certificate", &tls.certificate)?,
        key: absolute_if_set("key", &tls.key)?,
        ..tls.clone()
    })
}

pub(super) fn fingerprints(texts: &[String]) -> Result<()> {
    texts.iter().find(|text| parse_fingerprint(text).is_none()).map_or(Ok(()), |text| {
        let error = Error::new(format!("{text:?} is not a SHA-256 or SHA-1 fingerprint"));
        Err(error.hint("`openssl x509 -noout -fingerprint -sha256 -in FILE` prints one").at(&["fingerprints", text]))
    })
}

fn address(text: &str, default_port: u16) -> Result<Address> {
    parse_address(text.trim(), default_port).ok_or_else(|| {
        Error::new(format!("{text:?} is not a host and a port"))
            .hint("write \"logs.example.org:514\", \"192.0.2.7:514\" or \"[2001:db8::7]:514\"")
    })
}

fn parse_address(text: &str, default_port: u16) -> Option<Address> {
    let (host, rest) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').filter(|(host, _)| is_ipv6(host))?,
        None => Some(text.split_at(text.find(':').unwrap_or(text.len()))).filter(|(host, _)| is_host_name(host))?,
    };
    let port = if rest.is_empty() { default_port } else { rest.strip_prefix(':')?.parse().ok()? };
    (port != 0).then(|| Address { host: host.to_owned(), port })
}

/// With or without an interface.
fn is_ipv6(host: &str) -> bool {
    let is_interface = |name: &str| limits::is_word(name, limits::MAX_INTERFACE_BYTES, "");
    let (address, interface) = host.split_once('%').map_or((host, None), |(address, name)| (address, Some(name)));
    address.parse::<Ipv6Addr>().is_ok() && interface.is_none_or(is_interface)
}

fn is_host_name(host: &str) -> bool {
    (1..=253).contains(&host.len()) && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}
