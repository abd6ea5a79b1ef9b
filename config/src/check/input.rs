//! One input: its source, how its messages are parsed, and who may send.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use ipnet::IpNet;
use ringlog_plan::{
    Admission, BOOT_ID, Input, KernelSource, Multiline, Proof, Rate, Source, StatsSource, StreamLimits, TailSource,
    TcpListen, TlsServer, UnixSocket,
};
use ringlog_syslog::{Action, Condition, Facility, Field, Filter, Framing, ParseSettings, Severity};

use super::{
    Context, absolute, absolute_if_set, absolute_pattern, check_filters, journal, limits, remote, socket_path,
};
use crate::error::{At, Error, Result};
use crate::written::{self, Interval, Mode, Size};

const UNIX_RATE: Rate = Rate { per_second: 2000, burst: 50_000 };
const PROVEN_BYTE_RATE: Rate = Rate { per_second: 1 << 20, burst: 32 << 20 };
const SETUID_PROGRAMS: &str =
    "su sudo doas pkexec ksu passwd gpasswd chage chfn chsh newgrp sg unix_chkpwd polkit-agent-helper-1";
const MAX_CONNECTIONS: u32 = 16_384;
const MAX_CONNECTIONS_PER_UID: u32 = 1024;

pub(super) fn check(context: &Context, name: &str, input: &written::Input) -> Result<Input> {
    let options = input.options();
    check_filters(&options.filters)?;
    let (source, parse, admission) =
        (source(context, input)?, parse_settings(context, name, input)?, admission(input)?);
    if admission.proof.is_some() && parse.keep_hostname && !parse.journal {
        let error = Error::new("a sender could choose the host, which stands before the mark of `prove_auth`");
        return Err(error.hint("remove `keep_hostname` or `prove_auth`").at(&["keep_hostname"]));
    }
    let mark = admission.proof.as_ref().map(|_| mark_unproven());
    let filters = [mark.as_slice(), &options.filters, &context.config.filters].concat();
    Ok(Input { name: name.to_owned(), source, parse, filters, admission })
}

/// It comes first, so that no `Keep` passes it by.
fn mark_unproven() -> Filter {
    let is = |field, text: &str| Condition::Equals(field, text.to_owned());
    let is_auth = Condition::Select("auth,authpriv.*".parse().expect("a valid selector"));
    // Root's lines that were queued before the input had `prove_auth` lack the proof, and need no mark.
    let is_not_root = Condition::Not(Box::new(is(Field::Uid, "0")));
    Filter { when: Some(Condition::All(vec![is_auth, is(Field::Proven, "false"), is_not_root])), then: Action::MarkUid }
}

fn source(context: &Context, input: &written::Input) -> Result<Source> {
    let ownership = |owner, group, mode: Option<Mode>, default| {
        context.accounts.ownership(owner, group, mode.unwrap_or(Mode(default)))
    };
    let unix_socket = |path: &Path, ownership, create: Option<bool>| -> Result<UnixSocket> {
        let moved = context.overrides.socket.as_deref().filter(|_| path == Path::new("/dev/log"));
        let path = socket_path("path", moved.unwrap_or(path))?;
        Ok(UnixSocket { path, ownership, writers: Vec::new(), create_folder: create.unwrap_or(true) })
    };
    Ok(match input {
        written::Input::Unix(unix) => {
            let ownership = ownership(&unix.owner, &unix.group, unix.mode, 0o666)?;
            Source::Unix(unix_socket(&unix.path, ownership, unix.create_folder)?)
        }
        written::Input::UnixStream(unix) => {
            let ownership = ownership(&unix.owner, &unix.group, unix.mode, 0o666)?;
            let per_peer = unix.max_connections_per_peer.unwrap_or(MAX_CONNECTIONS_PER_UID);
            let limits = stream_limits(unix.framing, unix.max_connections, per_peer, unix.idle_timeout)?;
            Source::UnixStream(unix_socket(&unix.path, ownership, unix.create_folder)?, limits)
        }
        written::Input::Udp(udp) => {
            let (listen, interface) = listen_address(&udp.listen)?;
            let receive_buffer = limits::RECEIVE_BUFFER.or("receive_buffer", udp.receive_buffer, Size(16 << 20))?.0;
            let records = multiline(&udp.record_start, &udp.record_end, udp.record_timeout)?;
            Source::Udp { listen, interface, receive_buffer, records }
        }
        written::Input::Tcp(tcp) => Source::Tcp(tcp_listen(tcp)?),
        written::Input::Relp(relp) if relp.framing != Framing::Auto => {
            return Err(Error::new("RELP has a framing of its own").hint("remove `framing`").at(&["framing"]));
        }
        written::Input::Relp(relp) => Source::Relp(tcp_listen(relp)?),
        written::Input::Fifo(fifo) => Source::Fifo {
            path: absolute("path", &fifo.path)?,
            ownership: ownership(&fifo.owner, &fifo.group, fifo.mode, 0o620)?,
            framing: fifo.framing,
        },
        written::Input::Stdin(stdin) => Source::Stdin { framing: stdin.framing },
        written::Input::Tail(tail) => Source::Tail(tail_source(tail)?),
        written::Input::Kernel(kernel) => Source::Kernel(KernelSource {
            path: absolute_if_set("path", &kernel.path)?.unwrap_or_else(|| "/dev/kmsg".into()),
            boot_id: absolute_if_set("boot_id", &kernel.boot_id)?.unwrap_or_else(|| BOOT_ID.into()),
            keep_uptime: kernel.keep_uptime,
        }),
        written::Input::Journal(written) => Source::Journal(journal::source(context, written)?),
        written::Input::Stats(stats) => Source::Stats(StatsSource {
            interval: limits::TIMER.or("interval", stats.interval, Interval::seconds(300))?.0,
            format: stats.format,
            deltas: stats.deltas,
        }),
    })
}

fn stream_limits(framing: Framing, most: Option<u32>, per_peer: u32, idle: Option<Interval>) -> Result<StreamLimits> {
    Ok(StreamLimits {
        framing,
        max_connections: limits::COUNT.or("max_connections", most, MAX_CONNECTIONS)?,
        max_connections_per_peer: limits::COUNT.check("max_connections_per_peer", per_peer)?,
        idle_timeout: limits::TIMER.if_set("idle_timeout", idle)?.map(|Interval(time)| time),
    })
}

fn tcp_listen(tcp: &written::TcpInput) -> Result<TcpListen> {
    let per_peer = tcp.max_connections_per_peer.unwrap_or(MAX_CONNECTIONS);
    let (listen, interface) = listen_address(&tcp.listen)?;
    if tcp.proxy_inside_tls && (tcp.tls.is_none() || tcp.proxy_from.is_empty()) {
        let error = Error::new("`proxy_inside_tls` needs `tls` and `proxy_from`");
        return Err(error.hint("add them, or remove it").at(&["proxy_inside_tls"]));
    }
    Ok(TcpListen {
        listen,
        interface,
        limits: stream_limits(tcp.framing, tcp.max_connections, per_peer, tcp.idle_timeout)?,
        tls: tcp.tls.as_ref().map(tls_server).transpose().at(&["tls"])?,
        records: multiline(&tcp.record_start, &tcp.record_end, tcp.record_timeout)?,
    })
}

/// An interface that is given by name is returned apart, since its number is known only while it exists.
fn listen_address(text: &str) -> Result<(SocketAddr, Option<String>)> {
    let with_interface = || {
        let (address, rest) = text.trim().split_once('%')?;
        let (name, port) = rest.split_at(rest.rfind(if address.starts_with('[') { ']' } else { ':' })?);
        let is_name = limits::is_word(name, limits::MAX_INTERFACE_BYTES, "/:");
        let address: SocketAddr = format!("{address}{port}").parse().ok()?;
        (is_name && (address.is_ipv6() || address.ip().is_multicast())).then(|| (address, Some(name.to_owned())))
    };
    text.trim().parse().ok().map(|address| (address, None)).or_else(with_interface).ok_or_else(|| {
        Error::new(format!("{text:?} is not an IP address and a port"))
            .hint("write \"127.0.0.1:514\", \"0.0.0.0:514\" or \"[::]:514\"; names are not looked up here")
            .at(&["listen"])
    })
}

fn tls_server(tls: &TlsServer) -> Result<TlsServer> {
    if !tls.client_names.is_empty() && tls.client_ca.is_none() && tls.fingerprints.is_empty() {
        let error = Error::new("nothing vouches for `client_names`: anyone can put a name into a certificate");
        return Err(error.hint("add `client_ca`").at(&["client_names"]));
    }
    remote::fingerprints(&tls.fingerprints)?;
    Ok(TlsServer {
        certificate: absolute("certificate", &tls.certificate)?,
        key: absolute("key", &tls.key)?,
        client_ca: absolute_if_set("client_ca", &tls.client_ca)?,
        ..tls.clone()
    })
}

fn tail_source(tail: &written::TailInput) -> Result<TailSource> {
    let path = absolute_pattern(&tail.path, glob::Pattern::escape)?;
    glob::Pattern::new(&path).map_err(|error| {
        let error = Error::new(format!("{:?} is not a valid glob: {}", tail.path, error.msg));
        error.hint("use `*`, `?` and `[...]`, as in a shell").at(&["path"])
    })?;
    Ok(TailSource {
        path,
        poll: limits::TIMER.if_set("poll", tail.poll)?.map(|Interval(time)| time),
        records: multiline(&tail.record_start, &tail.record_end, tail.record_timeout)?,
        from_start: tail.from_start.unwrap_or(true),
        max_files: limits::OPEN_FILES.or("max_files", tail.max_files, 1024)?,
        ignore_older_than: limits::AGE.if_set("ignore_older_than", tail.ignore_older_than)?.map(|Interval(time)| time),
    })
}

fn multiline(start: &Option<String>, end: &Option<String>, timeout: Option<Interval>) -> Result<Multiline> {
    for (key, pattern) in [("record_start", start), ("record_end", end)] {
        pattern.as_deref().map(str::parse::<ringlog_syslog::Pattern>).transpose().at(&[key])?;
    }
    if start.is_some() && end.is_some() {
        let error = Error::new("`record_start` and `record_end` exclude each other");
        return Err(error.hint("remove one").at(&["record_end"]));
    }
    let timeout = limits::TIMER.or("record_timeout", timeout, Interval::seconds(1))?.0;
    Ok(Multiline { start: start.clone(), end: end.clone(), timeout })
}

fn parse_settings(context: &Context, name: &str, input: &written::Input) -> Result<ParseSettings> {
    use written::Input::{Fifo, Journal, Relp, Stats, Stdin, Tail, Tcp, Udp};
    let options = input.options();
    let (is_stats, has_no_header) = (matches!(input, Stats(_)), matches!(input, Tail(_) | Stats(_)));
    let is_network = matches!(input, Udp(_) | Tcp(_) | Relp(_));
    // Lines in a pipe or a file were often written elsewhere or earlier.
    let keeps_header = matches!(input, Fifo(_) | Stdin(_) | Tail(_)) || options.header_as_syslog_ng.is_some();
    let journal = matches!(input, Journal(_));
    for (key, value) in [("keep_hostname", options.keep_hostname), ("keep_timestamp", options.keep_timestamp)] {
        if is_network && value == Some(false) && !keeps_header {
            let error = Error::new("a network input always keeps a message's own host and time");
            return Err(error.hint("a template can write {peer} and {received} in their place").at(&[key]));
        }
    }
    if let Some(zone) = &options.timezone {
        ringlog_syslog::time_zone(zone).at(&["timezone"])?;
    }
    if options.escape.is_some() && options.unparsed.unwrap_or(has_no_header) {
        let error = Error::new("an unparsed line is kept byte for byte, so it cannot be escaped");
        return Err(error.hint("remove `escape`, or set `unparsed: false`").at(&["escape"]));
    }
    let settings = ParseSettings {
        facility: options.facility.or(is_stats.then_some(Facility::SYSLOG)),
        severity: options.severity.or(is_stats.then_some(Severity::INFO)),
        tag: options.tag.clone().or_else(|| has_no_header.then(|| name.to_owned())),
        hostname: options.hostname.clone(),
        unparsed: options.unparsed.unwrap_or(has_no_header),
        header_by_position: options.header_by_position,
        header_as_syslog_ng: options.header_as_syslog_ng.clone(),
        escape: options.escape.clone(),
        max_escaped_bytes: options.escape.as_ref().map_or(0, |_| context.settings.max_message_size),
        slash_in_program: options.slash_in_program,
        local: !is_network,
        keep_hostname: options.keep_hostname.unwrap_or(keeps_header || journal && options.hostname.is_none()),
        keep_timestamp: options.keep_timestamp.unwrap_or(keeps_header),
        timezone: options.timezone.clone(),
        pid_from_sender: options.pid_from_sender,
        journal,
    };
    settings.check()?;
    Ok(settings)
}

fn admission(input: &written::Input) -> Result<Admission> {
    use written::Input::{Journal, Relp, Tcp, Udp, Unix, UnixStream};
    let (allow, written_rate, default_rate, bytes): (&[String], _, _, _) = match input {
        Unix(unix) => (&[], &unix.rate, Some(UNIX_RATE), &unix.byte_rate),
        UnixStream(unix) => (&[], &unix.rate, Some(UNIX_RATE), &unix.byte_rate),
        Journal(journal) => (&[], &journal.rate, Some(UNIX_RATE), &journal.byte_rate),
        Udp(udp) => (&udp.allow, &udp.rate, None, &udp.byte_rate),
        Tcp(tcp) | Relp(tcp) => (&tcp.allow, &tcp.rate, None, &tcp.byte_rate),
        _ => return Ok(Admission::default()),
    };
    let (proxy_from, proxy_inside_tls): (&[String], _) = match input {
        Tcp(tcp) | Relp(tcp) => (&tcp.proxy_from, tcp.proxy_inside_tls),
        _ => (&[], false),
    };
    let root_rate = match input {
        Unix(unix) => unix.root_rate.as_ref(),
        Journal(journal) => journal.root_rate.as_ref(),
        _ => None,
    };
    Ok(Admission {
        allow: address_ranges("allow", allow)?,
        proxy_from: address_ranges("proxy_from", proxy_from)?,
        proxy_inside_tls,
        rate: written_rate.as_ref().map_or(Ok(default_rate), rate)?,
        root_rate: root_rate.map_or(Ok(None), |written| rate_at("root_rate", written))?,
        byte_rate: byte_rate("byte_rate", bytes)?,
        proof: prove_auth(input).map(proof).transpose().at(&["prove_auth"])?,
        ..Admission::default()
    })
}

pub(super) fn prove_auth(input: &written::Input) -> Option<&written::ProveAuth> {
    match input {
        written::Input::Unix(unix) => unix.prove_auth.as_ref(),
        written::Input::UnixStream(unix) => unix.prove_auth.as_ref(),
        written::Input::Journal(journal) => journal.prove_auth.as_ref(),
        _ => None,
    }
}

fn proof(written: &written::ProveAuth) -> Result<Proof> {
    let programs = written.programs.clone().unwrap_or_else(|| SETUID_PROGRAMS.split(' ').map(Into::into).collect());
    limits::PROGRAMS.check_length("programs", programs.len())?;
    if let Some(name) = programs.iter().find(|name| !limits::is_word(name, usize::MAX, "/[:")) {
        let error = Error::new(format!("{name:?} is not a program's tag"));
        return Err(error.hint("write the name that it logs under, such as \"sudo\"").at(&["programs", name]));
    }
    Ok(Proof {
        programs,
        proven_byte_rate: byte_rate("proven_byte_rate", &written.proven_byte_rate)?.unwrap_or(PROVEN_BYTE_RATE),
        unproven_byte_rate: byte_rate("unproven_byte_rate", &written.unproven_byte_rate)?,
    })
}

pub(super) fn byte_rate(key: &str, rate: &Option<written::ByteRate>) -> Result<Option<Rate>> {
    let Some(rate) = rate else { return Ok(None) };
    let per_second = limits::BYTE_RATE.check("per_second", rate.per_second).at(&[key])?;
    let burst = limits::BYTE_RATE.or("burst", rate.burst, per_second).at(&[key])?;
    Ok(Some(Rate { per_second: per_second.0 as u32, burst: burst.0 as u32 }))
}

fn address_ranges(key: &str, texts: &[String]) -> Result<Vec<IpNet>> {
    limits::RANGES.check_length(key, texts.len())?;
    texts.iter().map(|text| address_range(text).at(&[key, text])).collect()
}

fn address_range(text: &str) -> Result<IpNet> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
        Error::new(format!("{text:?} is not an address range"))
            .hint("write \"192.0.2.7\", \"10.0.0.0/8\" or \"2001:db8::/32\"")
    })
}

/// None where the limit is lifted.
pub(super) fn rate(rate: &written::Rate) -> Result<Option<Rate>> {
    rate_at("rate", rate)
}

fn rate_at(key: &str, rate: &written::Rate) -> Result<Option<Rate>> {
    if rate.per_second == 0 {
        return Ok(None);
    }
    let per_second = limits::RATE.check("per_second", rate.per_second).at(&[key])?;
    Ok(Some(Rate { per_second, burst: limits::RATE.or("burst", rate.burst, per_second).at(&[key])? }))
}
