//! Output modules: an action's parameters become a destination and a format.

use std::path::Path;

use ringlog_plan::{HandlerProtocol, RelayFraming};
use ringlog_syslog::Format;

use super::params::{Param, Params};
use super::script::Script;
use super::{templates, tls};
use crate::dialect::{Translation, addresses};
use crate::error::{Error, Result};
use crate::written::{Destination, Fifo, File, Id, Interval, Mode, Notify, Output, Program, Relay, Size, Unix};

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
    reportfailures hup.signal";

/// An output that takes everything, or None for `/dev/null`. Returns the parameters with their defaults too.
pub(super) fn build(action: &Params, script: &Script, notes: &mut Translation) -> Result<(Option<Output>, Params)> {
    let kind = action.required("type")?.text().to_ascii_lowercase();
    let kind = kind.trim_start_matches("builtin:");
    let params = with_module_defaults(action, script.modules.get(kind))?;
    let (to, default_template) = match kind {
        "omfile" => (addresses::file_or_terminal(file(&params, script, notes)?), "RSYSLOG_FileFormat"),
        "ompipe" => {
            let fifo = Fifo { path: params.required("pipe")?.text().into(), ..Fifo::default() };
            (Some(Destination::Fifo(fifo)), "RSYSLOG_FileFormat")
        }
        "omprog" => (Some(Destination::Program(program(&params, notes)?)), "RSYSLOG_FileFormat"),
        "omfwd" => (Some(forward(&params, script, notes)?), "RSYSLOG_TraditionalForwardFormat"),
        "omrelp" => {
            let tls = tls::of_relp(&params, notes)?.map(|tls| tls.client(notes)).transpose()?;
            let window = params.number("windowSize")?.filter(|&size| size > 0);
            (Some(Destination::Relp(Relay { tls, window, ..stream_relay(&params, script)? })), "RSYSLOG_ForwardFormat")
        }
        "omuxsock" => {
            let unix = Unix { path: params.required("socket")?.text().into() };
            (Some(Destination::Unix(unix)), "RSYSLOG_TraditionalForwardFormat")
        }
        "omusrmsg" => (Some(Destination::Notify(notify(&params)?)), ""),
        _ => {
            let hint = "use omfile, omfwd, omrelp, ompipe or omusrmsg, or hand the lines to a program with omprog";
            return Err(params.origin.refuse(format!("the module `{kind}` is not supported"), hint));
        }
    };
    let default = Param::new("template", "template", vec![default_template.to_owned()], &params.origin);
    let template = Some(params.get("template").unwrap_or(&default)).filter(|name| !name.text().is_empty());
    let format = template.map(|name| templates::for_lines(script, name).map(Format::Template)).transpose()?;
    let compress_repeats = params.is_on("repeatedMsgReduction")?.then_some(REPEAT_WINDOW);
    let mut output = to.map(|to| Output { format, compress_repeats, ..Output::new(to) });
    let max_size = params.size("queue.maxDiskSpace")?;
    output.iter_mut().for_each(|output| output.spool.max_size = max_size);
    for name in ["action.execOnlyOnceEveryInterval", "action.execOnlyEveryNthTime", "rateLimit.interval"] {
        params.forbid(name, &["0"], "remove it; an output takes every message that its filters pass")?;
    }
    for name in ["name", FALLBACK] {
        params.get(name);
    }
    params.finish(TUNING, notes)?;
    Ok((output, params))
}

/// Of a module's parameters, only its template reaches a legacy action.
fn with_module_defaults(action: &Params, module: Option<&Params>) -> Result<Params> {
    let is_legacy = action.is_on("legacy")?;
    let mut defaults = module.cloned();
    defaults.iter_mut().for_each(|module| module.list.retain(|param| !is_legacy || param.name == "template"));
    Ok(action.or(defaults.as_ref()))
}

fn file(params: &Params, script: &Script, notes: &mut Translation) -> Result<File> {
    params.forbid("zipLevel", &["0"], "remove it, and compress the file when it is rotated")?;
    if params.switch("createDirs")? == Some(false) {
        params.note("createDirs", "a missing directory is always created", notes);
    }
    let mode = |params: &Params, name| params.parsed::<Mode>(name, "write it in octal, such as 0640");
    let Mode(umask) = mode(&script.globals, "umask")?.unwrap_or(Mode(0o022));
    let masked =
        |name, default| Ok::<_, Error>(Some(Mode(mode(params, name)?.map_or(default, |Mode(bits)| bits) & !umask)));
    let id = |name: &str| params.text(&format!("{name}Num")).or(params.text(name)).map(Id::from);
    Ok(File {
        path: match params.get("dynaFile") {
            Some(template) => templates::for_path(script, template)?,
            None => File::literal(Path::new(params.required("file")?.text())).path,
        },
        owner: id("fileOwner"),
        group: id("fileGroup"),
        mode: masked("fileCreateMode", 0o644)?.filter(|&mode| mode != Mode(0o640)),
        folder_owner: id("dirOwner"),
        folder_group: id("dirGroup"),
        folder_mode: masked("dirCreateMode", 0o700)?.filter(|&mode| mode != Mode(0o755)),
        sync: params.is_on("sync")?,
        ..File::default()
    })
}

fn relay(params: &Params) -> Result<Relay> {
    let target = params.required("target")?;
    if target.values.len() > 1 {
        return Err(target.bad_value("give one target; in RON, `strategy: Hash` shares senders among several"));
    }
    Ok(Relay::to(addresses::join(target.text(), params.text("port").unwrap_or(addresses::SYSLOG_PORT))))
}

/// rsyslog cuts what it sends at its own limit, and its collector reads the rest of a longer line as a new message.
fn stream_relay(params: &Params, script: &Script) -> Result<Relay> {
    let max_length = script.globals.size("maxMessageSize")?.or(Some(DEFAULT_MAX_MESSAGE_SIZE));
    Ok(Relay { max_length, ..relay(params)? })
}

fn forward(params: &Params, script: &Script, notes: &mut Translation) -> Result<Destination> {
    params.forbid("compression.mode", &["none"], "turn compression off at both ends")?;
    params.note("zipLevel", "messages are sent uncompressed, which rsyslog takes too", notes);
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
            return Ok(Destination::Tcp(Relay { framing, tls, ..stream_relay(params, script)? }));
        }
        Some(other) if !other.text().eq_ignore_ascii_case("udp") => return Err(other.bad_value("use udp or tcp")),
        _ if tls.is_none() => {}
        _ => notes.note(&params.origin, "this action is not encrypted: as in rsyslog, TLS applies only to TCP"),
    }
    Ok(Destination::Udp(relay(params)?))
}

fn notify(params: &Params) -> Result<Notify> {
    let list = params.required("users")?.values.join(",");
    let users: Vec<String> = list.split([',', ' ']).filter(|user| !user.is_empty()).map(str::to_owned).collect();
    Ok(Notify { users: (list != "*").then_some(users) })
}

fn program(params: &Params, notes: &mut Translation) -> Result<Program> {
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
    params.note("output", "the program's output is not written to this file", notes);
    params.get("fileCreateMode");
    notes.note(&params.origin, "the program runs as an unprivileged user, not as root");
    Ok(Program {
        command: words.map(str::to_owned).collect(),
        protocol: if confirms { HandlerProtocol::Omprog } else { HandlerProtocol::NoAck },
        handlers: params.number("queue.workerThreads")?.filter(|_| !is_single),
        timeout: milliseconds("confirmTimeout")?,
        close_timeout: milliseconds("closeTimeout")?,
        transaction,
        ..Program::default()
    })
}

/// Makes the relay `fallback` a later address of `output`.
pub(super) fn add_fallback(output: Option<&mut Output>, fallback: Option<Output>, origin: &Params) -> Result<()> {
    use Destination::{Relp, Tcp};
    if let (Some(output), Some(fallback)) = (output, fallback)
        && output.format == fallback.format
        && let (Tcp(first), Tcp(next)) | (Relp(first), Relp(next)) = (&mut output.to, fallback.to)
        && (first.framing, &first.tls) == (next.framing, &next.tls)
    {
        first.addresses.extend(first.address.take().into_iter().chain(next.address));
        return Ok(());
    }
    let fault = "an action can stand in only for a TCP or RELP action just before it, with the same settings";
    Err(origin.origin.refuse(fault, "remove it; what cannot be delivered waits in a spool"))
}
