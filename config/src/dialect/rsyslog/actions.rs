//! Output modules: an action's parameters become a destination and a format.

use ringlog_plan::{HandlerProtocol, RelayFraming, Strategy};
use ringlog_syslog::Format;

use super::params::{OFF, Param, Params};
use super::script::Script;
use super::{globals, omfile, omkafka, stores, templates, tls};
use crate::dialect::{Translation, addresses};
use crate::error::Result;
use crate::written::{Destination, Fifo, Id, Interval, Notify, Output, Program, Relay, Size, Stdout, Throttle, Unix};

pub(super) const FALLBACK: &str = "action.execOnlyWhenPreviousIsSuspended";
/// The keys of an output whose faults are best shown at a parameter that may stand far from the action.
pub(super) const DISTANT_KEYS: [([&str; 2], &str); 6] = [
    (["to", "owner"], "fileOwner"),
    (["to", "group"], "fileGroup"),
    (["to", "directory_owner"], "dirOwner"),
    (["to", "directory_group"], "dirGroup"),
    (["to", "mode"], "fileCreateMode"),
    (["spool", "max_size"], "queue.maxDiskSpace"),
];
const DEFAULT_MAX_MESSAGE_SIZE: Size = Size(8096);
const REPEAT_WINDOW: Interval = Interval::seconds(30);
const TUNING: &str = "queue.* action.resume* action.report* action.copymsg action.writeallmarkmessages action.errorfile* \
    action.repeatedmsgcontainsoriginalmsg dynafilecachesize asyncwriting flush* iobuffersize closetimeout \
    failonchownfailure veryrobustzip keepalive* rebindinterval resendlastmsgonreconnect udp.senddelay udp.sendbuf \
    conerrskip connerrskip ipfreebind timeout conn.timeout tryresumereopen signalonclose killunresponsive \
    reportfailures hup.signal dynafile.donotsuspend maxerrormessages extendedconnectioncheck pool.resumeinterval \
    compression.stream.* compression.zstd.* compression.driver addlf ensurelfending";
/// Parameters that are accepted with a note: the name, the values that make no difference, and the difference.
const DIFFERENCES: [(&str, &[&str], &str); 5] = [
    ("repeatedMsgReduction", OFF, "each action counts repeats, and writes `last message repeated N times`"),
    ("address", &[], "the kernel chooses the source address"),
    ("localClientIp", &[], "the kernel chooses the source address"),
    ("udp.sendToAll", OFF, "only the first of the name's addresses that works gets the messages"),
    ("action.externalstate.file", &[], "no file can suspend an output"),
];

/// An output that takes everything, or None for `/dev/null`. Returns the parameters with their defaults too.
pub(super) fn build(action: &Params, script: &Script, notes: &mut Translation) -> Result<(Option<Output>, Params)> {
    let kind = action.required("type")?.text().to_ascii_lowercase();
    let kind = kind.trim_start_matches("builtin:");
    let mut params = if kind == "omfile" { omfile::with_default_owners(action, script) } else { action.clone() };
    if ["omelasticsearch", "omhttp"].contains(&kind) {
        params.note_tuning(stores::RETRY_LIMIT, notes);
        params.list.retain(|param| !param.is_among(stores::RETRY_LIMIT));
    }
    let (to, default_template) = match kind {
        "omfile" => (addresses::file_or_terminal(omfile::file(&params, script, notes)?), "RSYSLOG_FileFormat"),
        "ompipe" => {
            let fifo = Fifo { path: params.required("pipe")?.text().into(), ..Fifo::default() };
            (Some(Destination::Fifo(fifo)), "RSYSLOG_FileFormat")
        }
        "omprog" => (Some(Destination::Program(program(&params, script, notes)?)), "RSYSLOG_FileFormat"),
        "omfwd" => (Some(forward(&params, script, notes)?), "RSYSLOG_TraditionalForwardFormat"),
        "omrelp" => {
            let tls = tls::of_relp(&params, notes)?.map(|tls| tls.client(notes)).transpose()?;
            let window = params.number("windowSize")?.filter(|&size| size > 0);
            (
                Some(Destination::Relp(Relay { tls, window, ..stream_relay(&params, script, notes)? })),
                "RSYSLOG_ForwardFormat",
            )
        }
        "omuxsock" => {
            let unix = Unix { path: params.required("socket")?.text().into() };
            (Some(Destination::Unix(unix)), "RSYSLOG_TraditionalForwardFormat")
        }
        "omstdout" => (Some(Destination::Stdout(Stdout {})), "RSYSLOG_FileFormat"),
        "omkafka" => (Some(Destination::Kafka(omkafka::kafka(&params, script, notes)?)), "RSYSLOG_FileFormat"),
        "omelasticsearch" => {
            (Some(Destination::Elasticsearch(stores::elasticsearch(&params, script, notes)?)), templates::STD_JSON)
        }
        "omhttp" => (Some(Destination::Http(stores::http(&params, notes)?)), templates::STD_JSON),
        "omusrmsg" => (Some(Destination::Notify(notify(&params)?)), ""),
        _ => {
            let hint = "use omfile, omfwd, omrelp, omkafka, omelasticsearch, omhttp, omstdout, ompipe or omusrmsg, \
                or hand the lines to a program with omprog";
            return Err(params.origin.refuse(format!("the module `{kind}` is not supported"), hint));
        }
    };
    let default = Param::new("template", "template", vec![default_template.to_owned()], &params.origin);
    let template = Some(params.get("template").unwrap_or(&default)).filter(|name| !name.text().is_empty());
    let format = template.map(|name| format(name, to.as_ref(), script, notes)).transpose()?;
    let compress_repeats = params.is_on("repeatedMsgReduction")?.then_some(REPEAT_WINDOW);
    let throttle = throttle(&params)?;
    let mut output = to.map(|to| Output { format, throttle, compress_repeats, ..Output::new(to) });
    let max_size = params.size("queue.maxDiskSpace")?;
    output.iter_mut().for_each(|output| output.spool.max_size = max_size);
    for (name, harmless, difference) in DIFFERENCES {
        params.note_unless(name, harmless, difference, notes);
    }
    for name in ["name", FALLBACK] {
        params.get(name);
    }
    params.finish(TUNING, notes)?;
    Ok((output, params))
}

/// A template's final newline is the end of the line, except where something else ends each message.
fn format(name: &Param, to: Option<&Destination>, script: &Script, notes: &mut Translation) -> Result<Format> {
    use Destination::*;
    let is_counted = matches!(to, Some(Tcp(relay)) if relay.framing == RelayFraming::OctetCounted);
    if is_counted || matches!(to, Some(Udp(_) | Relp(_) | Unix(_) | Kafka(_) | Http(_))) {
        return templates::for_value(script, name.text(), &name.origin).map(Format::Template);
    }
    let template = templates::for_lines(script, name)?;
    if matches!(to, Some(File(_) | Fifo(_))) && !templates::ends_in_newline(script, name) {
        notes.note(&name.origin, format_args!("the template {:?} has no final newline, so one is added", name.text()));
    }
    Ok(Format::Template(template))
}

fn throttle(params: &Params) -> Result<Option<Throttle>> {
    let every = params.number("action.execOnlyEveryNthTime")?.filter(|&every| every > 1);
    let within = params.seconds("action.execOnlyEveryNthTimeTimeout")?.filter(|_| every.is_some());
    let burst = params.number("rateLimit.burst")?.unwrap_or(200);
    let (interval, burst) =
        match (params.seconds("action.execOnlyOnceEveryInterval")?, params.seconds("rateLimit.interval")?) {
            (Some(_), Some(_)) => {
                let hint = "remove it or action.execOnlyOnceEveryInterval; an output has one interval";
                return Err(params.required("rateLimit.interval")?.unsupported(hint));
            }
            (once, limited) => (once.or(limited), limited.map(|_| burst)),
        };
    Ok((every.is_some() || interval.is_some()).then_some(Throttle { every, within, interval, burst }))
}

fn relay(params: &Params, notes: &mut Translation) -> Result<Relay> {
    let (targets, ports) =
        (&params.required("target")?.values, params.get("port").map_or(&[][..], |port| &port.values));
    let port = |index: usize| ports.get(index).or(ports.first()).map_or(addresses::SYSLOG_PORT, String::as_str);
    let mut addresses =
        Vec::from_iter(targets.iter().enumerate().map(|(index, host)| addresses::join(host, port(index))));
    if addresses.len() == 1 {
        return Ok(Relay::to(addresses.remove(0)));
    }
    params.note("target", "each host's messages keep to one of the targets, instead of taking turns", notes);
    Ok(Relay { addresses, strategy: Strategy::Hash, ..Relay::default() })
}

/// rsyslog cuts what it sends at its own limit, and its collector reads the rest of a longer line as a new message.
fn stream_relay(params: &Params, script: &Script, notes: &mut Translation) -> Result<Relay> {
    let max_length = globals::max_message_size(script)?.or(Some(DEFAULT_MAX_MESSAGE_SIZE));
    Ok(Relay { max_length, ..relay(params, notes)? })
}

fn forward(params: &Params, script: &Script, notes: &mut Translation) -> Result<Destination> {
    params.forbid("compression.mode", &["none", "single"], "turn stream compression off at both ends")?;
    params.forbid("TCP_FrameDelimiter", &["10"], "end lines with LF, or use TCP_Framing=\"octet-counted\"")?;
    for name in ["zipLevel", "compression.mode"] {
        params.note_unless(name, &["0", "none"], "messages are sent uncompressed, which rsyslog takes too", notes);
    }
    let framing = match params.get("TCP_Framing") {
        Some(framing) if framing.text().eq_ignore_ascii_case("octet-counted") => RelayFraming::OctetCounted,
        Some(framing) if !framing.text().eq_ignore_ascii_case("traditional") => {
            return Err(framing.bad_value("use traditional or octet-counted"));
        }
        _ => RelayFraming::Lines,
    };
    let tls = tls::of_driver(params, script, notes)?.map(|tls| tls.client(notes)).transpose()?;
    match params.get("protocol") {
        Some(tcp) if tcp.text().eq_ignore_ascii_case("tcp") => {
            return Ok(Destination::Tcp(Relay { framing, tls, ..stream_relay(params, script, notes)? }));
        }
        Some(other) if !other.text().eq_ignore_ascii_case("udp") => return Err(other.bad_value("use udp or tcp")),
        _ if tls.is_none() => {}
        _ => notes.note(&params.origin, "this action is not encrypted: as in rsyslog, TLS applies only to TCP"),
    }
    Ok(Destination::Udp(relay(params, notes)?))
}

fn notify(params: &Params) -> Result<Notify> {
    let list = params.required("users")?.values.join(",");
    let users: Vec<String> = list.split([',', ' ']).filter(|user| !user.is_empty()).map(str::to_owned).collect();
    Ok(Notify { users: (list != "*").then_some(users) })
}

fn program(params: &Params, script: &Script, notes: &mut Translation) -> Result<Program> {
    // Between double quotes, a space is part of the word.
    let parts = params.required("binary")?.text().split('"').enumerate();
    let words =
        parts.flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
    let confirms = params.is_on("confirmMessages")?;
    let milliseconds = |name| params.number(name).map(|count| count.map(|count| Interval::milliseconds(count.into())));
    let in_transactions = params.is_on("useTransactions")?;
    if !confirms {
        params.forbid("useTransactions", &["off"], "add confirmMessages=\"on\", and let the program answer")?;
    }
    let transaction = if in_transactions { params.number("queue.dequeueBatchSize")?.or(Some(128)) } else { None };
    let is_single = params.is_on("forceSingleInstance")?;
    params.forbid("beginTransactionMark", &["BEGIN TRANSACTION"], "let the program expect the usual mark")?;
    params.forbid("commitTransactionMark", &["COMMIT TRANSACTION"], "let the program expect the usual mark")?;
    params.note("output", "the program keeps this file open, so rotate it by copying and truncating", notes);
    params.note_unless("fileCreateMode", &["0600"], "the file is created with mode 0600", notes);
    let user = globals::dropped_to(script, "user").map(|user| Id::from(user.text()));
    if user.is_none() {
        notes.note(&params.origin, "the program runs as an unprivileged user, not as root");
    }
    Ok(Program {
        command: words.map(str::to_owned).collect(),
        user,
        inherit_environment: true,
        output_file: params.text("output").map(Into::into),
        protocol: if confirms { HandlerProtocol::Omprog } else { HandlerProtocol::NoAck },
        handlers: params.number("queue.workerThreads")?.filter(|_| !is_single),
        timeout: milliseconds("confirmTimeout")?,
        close_timeout: milliseconds("closeTimeout")?,
        transaction,
        ..Program::default()
    })
}

/// Makes the relay `fallback` a later address of `output`, or else notes that it is not used.
pub(super) fn add_fallback(
    output: Option<&mut Output>,
    fallback: Option<Output>,
    action: &Params,
    notes: &mut Translation,
) {
    use Destination::{Relp, Tcp};
    if let (Some(output), Some(fallback)) = (output, fallback)
        && (&output.format, &output.throttle) == (&fallback.format, &fallback.throttle)
        && let (Tcp(first), Tcp(next)) | (Relp(first), Relp(next)) = (&mut output.to, fallback.to)
        && (first.framing, &first.tls) == (next.framing, &next.tls)
    {
        first.addresses.extend(first.address.take().into_iter().chain(next.address).chain(next.addresses));
    } else {
        notes.note(&action.origin, "this action never runs: what the one before it cannot deliver waits in a spool");
    }
}
