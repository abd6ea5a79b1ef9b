//! Input modules and `input()`.

use std::collections::HashMap;
use std::net::SocketAddr;

use ringlog_plan::INTERNAL_INPUT;
use ringlog_syslog::{Action, Condition, Filter, Framing};

use super::params::{OFF, Param, Params};
use super::script::{DEFAULT_RULESET, Script};
use super::tls::{self, Tls};
use super::{globals, imfile, imjournal, impstats};
use crate::dialect::posix_regex::{self, Syntax};
use crate::dialect::{Translation, addresses};
use crate::error::{Origin, Result};
use crate::written::{Input, InputOptions, Interval, KernelInput, Rate, TcpInput, UdpInput, UnixInput};

const MODULES: [&str; 11] =
    ["imuxsock", "imklog", "imkmsg", "immark", "imudp", "imtcp", "imptcp", "imrelp", "imfile", "imjournal", "impstats"];
const TUNING: &str = "flowcontrol ignoreownmessages usesystimestamp unlink ratelimit.severity internalmsgfacility \
    consoleloglevel ratelimitinterval ratelimitburst threads workerthreads batchsize timerequery scheduling* ipfreebind \
    keepalive* maxlisteners maxlistners notifyonconnection* socketbacklog processonpoller failon* maxframesize \
    discardtruncatedmsg preservecase maxdatasize oversizemode starvationprotection.* use.syslogcall use.markflag";

const EACH_PEER: &str = "each sender's address";

/// An input, and where its messages go.
pub(super) struct Binding {
    pub input: String,
    /// What `$inputname` has for it.
    pub rsyslog_name: String,
    pub ruleset: String,
}

/// Any other kind of module does nothing until an action names it, and that is refused then.
pub(super) fn check_module(name: &str, origin: &Origin) -> Result<()> {
    let hint = match name {
        _ if MODULES.contains(&name) => return Ok(()),
        _ if ["om", "mm", "pm", "fm", "lm"].iter().any(|kind| name.starts_with(kind)) => return Ok(()),
        _ => format!("the input modules are {}", MODULES.join(", ")),
    };
    Err(origin.refuse(format!("the module `{name}` is not supported"), hint))
}

pub(super) fn add_all(script: &Script, translation: &mut Translation) -> Result<Vec<Binding>> {
    let ruleset = ruleset_name(script, None)?;
    let mut all = Vec::new();
    for (name, module) in &script.modules {
        match name.as_str() {
            "imuxsock" => all.extend(system_socket(module, script, translation)?),
            "imklog" | "imkmsg" | "imjournal" | "impstats" => all.push(module.clone().with("type", name)),
            "immark" => {
                let interval =
                    module.get("interval").map_or(Ok(Some(Interval::seconds(1200))), |_| module.seconds("interval"));
                translation.config.mark_interval = interval?;
                translation.set_origin(&["mark_interval"], &module.origin);
                module.note("markMessageText", "a mark's text is always `-- MARK --`", translation);
                module.note("ruleset", "marks go to the default ruleset", translation);
                module.finish(TUNING, translation)?;
            }
            _ => {}
        }
    }
    for input in &script.inputs {
        let kind = input.text("type").unwrap_or_default().to_ascii_lowercase();
        if MODULES.contains(&&*kind) && !script.modules.contains_key(&kind) {
            translation
                .note(&input.origin, format_args!("this input is opened, though rsyslog needs {kind} to be loaded"));
        }
        all.push(input.or(script.modules.get(&kind).filter(|_| kind != "imuxsock")));
    }
    // `ringlogctl route` takes the first input by default.
    all.sort_by_key(|params| params.text("type") == Some("impstats"));
    // Whoever binds a socket's path last gets its messages.
    let last_at_path: HashMap<&str, usize> =
        all.iter().zip(0..).filter_map(|(it, index)| Some((it.text("socket")?, index))).collect();
    let mut bindings = Vec::new();
    for (index, params) in all.iter().enumerate() {
        if params.text("socket").is_some_and(|path| last_at_path[path] != index) {
            params.note("socket", "a later input takes over this path, as in rsyslog", translation);
            continue;
        }
        let added = add(params, script, &mut bindings, translation);
        translation.recover(added)?;
    }
    bindings.push(Binding { input: INTERNAL_INPUT.to_owned(), rsyslog_name: "rsyslogd".to_owned(), ruleset });
    Ok(bindings)
}

fn add(params: &Params, script: &Script, bindings: &mut Vec<Binding>, translation: &mut Translation) -> Result<()> {
    let kind = params.required("type")?.text().to_ascii_lowercase();
    let ruleset = ruleset_name(script, params.get("ruleset"))?;
    let name = params.text("name").or(params.text("inputName")).unwrap_or(&kind);
    let appends_port = params.is_on("name.appendPort")? | params.is_on("inputName.appendPort")?;
    let family = script.globals.text("net.ipProtocol").unwrap_or_default().to_ascii_lowercase();
    for mut input in inputs_of(&kind, params, script, translation)? {
        let address = address_of(&input).map(|(_, address)| address);
        if address.is_some_and(|address| family == if address.is_ipv4() { "ipv6-only" } else { "ipv4-only" }) {
            continue;
        }
        if translation.config.inputs.values().any(|earlier| takes_place_of(earlier, &input)) {
            translation.note(&params.origin, "an earlier input reads the same place, so this one is left out");
            continue;
        }
        let is_parsed = input.options().unparsed.map_or(!matches!(input, Input::Tail(_) | Input::Stats(_)), |it| !it);
        let options = input.options_mut();
        options.timezone = params.text("defaultTZ").map(str::to_owned);
        options.header_by_position |= address.is_some();
        options.escape = Some(globals::escape(script)?).filter(|_| is_parsed);
        options.slash_in_program = script.globals.is_on("parser.permitSlashInProgramName")?;
        let input = translation.add_input(input, Some(&params.origin))?;
        let allowed = script.globals.get("allowedSender");
        allowed.inspect(|param| translation.set_origin(&["inputs", &input, "allow"], &param.origin));
        let port = address.filter(|_| appends_port).map_or(String::new(), |address| address.port().to_string());
        bindings.push(Binding { input, rsyslog_name: format!("{name}{port}"), ruleset: ruleset.clone() });
    }
    params.get("defaultTZ");
    let tuning = match &*kind {
        "imfile" => imfile::TUNING,
        "imjournal" => imjournal::TUNING,
        _ => TUNING,
    };
    params.finish(tuning, translation)
}

/// Whether it is UDP, and where it listens.
fn address_of(input: &Input) -> Option<(bool, SocketAddr)> {
    match input {
        Input::Udp(udp) => Some((true, udp.listen.parse().ok()?)),
        Input::Tcp(tcp) | Input::Relp(tcp) => Some((false, tcp.listen.parse().ok()?)),
        _ => None,
    }
}

/// rsyslog goes on without an input whose port or file is taken.
fn takes_place_of(earlier: &Input, later: &Input) -> bool {
    match (earlier, later, address_of(earlier).zip(address_of(later))) {
        (Input::Tail(earlier), Input::Tail(later), _) => earlier.path == later.path,
        (Input::Kernel(_), Input::Kernel(_), _) => true,
        (.., Some(((was_udp, earlier), (is_udp, later)))) => {
            let overlaps = earlier == later || earlier.ip().is_unspecified() || !is_udp && later.ip().is_unspecified();
            overlaps && (was_udp, earlier.port(), earlier.is_ipv4()) == (is_udp, later.port(), later.is_ipv4())
        }
        _ => false,
    }
}

/// The one that is `given`, or else the config's default.
fn ruleset_name(script: &Script, given: Option<&Param>) -> Result<String> {
    match given.or(script.globals.get("defaultRuleset")) {
        Some(name) if script.ruleset(name.text()).is_none() => Err(name.bad_value("define a ruleset of that name")),
        name => Ok(name.map_or(DEFAULT_RULESET, Param::text).to_ascii_lowercase()),
    }
}

/// The module's `SysSock.` parameters are those of an input.
fn system_socket(module: &Params, script: &Script, translation: &mut Translation) -> Result<Option<Params>> {
    let mut socket = module.clone();
    for param in &mut socket.list {
        param.name =
            param.name.trim_start_matches("syssock.").replace("name", "socket").replace("hostsocket", "hostname");
    }
    for (name, turns_off) in [("use", false), ("omitLocalLogging", true)] {
        if socket.switch(name)? == Some(turns_off) {
            let difference = "it turns /dev/log off, so what programs send there is not logged; remove it";
            if !script.modules.contains_key("imjournal") {
                socket.note(name, difference, translation);
            }
            return Ok(None);
        }
    }
    Ok(Some(socket.or(Some(&Params::new(&module.origin).with("type", "imuxsock").with("socket", "/dev/log")))))
}

fn inputs_of(kind: &str, params: &Params, script: &Script, translation: &mut Translation) -> Result<Vec<Input>> {
    match kind {
        "imuxsock" => Ok(vec![Input::Unix(unix(params, translation)?)]),
        "imklog" | "imkmsg" => Ok(vec![Input::Kernel(kernel(params, kind == "imkmsg", translation)?)]),
        "imfile" => Ok(vec![Input::Tail(imfile::tail(params, translation)?)]),
        "imjournal" => Ok(vec![Input::Journal(imjournal::journal(params, script, translation)?)]),
        "impstats" => Ok(vec![Input::Stats(impstats::stats(params, translation)?)]),
        "imudp" => {
            let (allow, rate) = (allowed_senders(script, "udp"), rate(params, 10_000, EACH_PEER, translation)?);
            let udp = UdpInput { receive_buffer: params.size("rcvBufSize")?, allow, rate, ..UdpInput::default() };
            Ok(listen(params)?.into_iter().map(|listen| Input::Udp(UdpInput { listen, ..udp.clone() })).collect())
        }
        "imtcp" | "imptcp" | "imrelp" => {
            let mut tcp = TcpInput { rate: rate(params, 10_000, EACH_PEER, translation)?, ..TcpInput::default() };
            params.note("maxSessions", "connections are limited to 16,384 instead", translation);
            params.forbid("compression.mode", &["none"], "turn compression off at both ends")?;
            let hint = "let the senders end each message with LF or NUL, or send octet counts";
            params.forbid("addtlFrameDelimiter", &["-1", "0", "10"], hint)?;
            params.forbid("disableLFDelimiter", OFF, hint)?;
            tcp.record_start = record_start(params, translation)?;
            params.note_unless("framingFix.cisco.asa", OFF, "a space between two messages is not skipped", translation);
            if params.switch("supportOctetCountedFraming")? == Some(false) {
                tcp.framing = Framing::Lines;
            }
            match kind {
                "imtcp" => {
                    tcp.tls = tls::of_driver(params, script, translation)?.map(Tls::server).transpose()?;
                    tcp.allow = allowed_senders(script, "tcp");
                }
                "imrelp" => tcp.tls = tls::of_relp(params, translation)?.map(Tls::server).transpose()?,
                _ => {}
            }
            let input = if kind == "imrelp" { Input::Relp } else { Input::Tcp };
            Ok(listen(params)?.into_iter().map(|listen| input(TcpInput { listen, ..tcp.clone() })).collect())
        }
        _ => {
            check_module(kind, &params.origin)?;
            Err(params.required("type")?.bad_value("use imuxsock, imudp, imtcp, imptcp, imrelp, imfile or imjournal"))
        }
    }
}

/// Either pattern starts with `^<`, so that a line with a header of its own is never joined to another.
fn record_start(params: &Params, notes: &mut Translation) -> Result<Option<String>> {
    let waits = "a record ends 1 s after its last line, wherever a read ends";
    let by_bracket = params.is_on("multiLine")?;
    let Some(regex) = params.get("framing.delimiter.regex").filter(|regex| !OFF.contains(&regex.text())) else {
        params.note_unless("multiLine", OFF, waits, notes);
        return Ok(by_bracket.then(|| "^<".to_owned()));
    };
    params.note("framing.delimiter.regex", &format!("every line with a <PRI> starts a record too, and {waits}"), notes);
    let pattern = posix_regex::compile(regex.text(), Syntax::Extended).map_err(|error| regex.origin.blame(error))?;
    let pattern = pattern.to_string();
    Ok(Some(if pattern.starts_with("^<") { pattern } else { format!("^<[0-9]{{1,3}}>|(?:{pattern})") }))
}

fn listen(params: &Params) -> Result<Vec<String>> {
    let address = params.text("address").unwrap_or_default();
    Ok(params.required("port")?.values.iter().flat_map(|port| addresses::to_listen_on(address, port)).collect())
}

/// From each `$AllowedSender UDP, 10.0.0.0/8, [::1]/128`.
fn allowed_senders(script: &Script, protocol: &str) -> Vec<String> {
    let lists = script.globals.texts("allowedSender");
    let is_own = |(own, _): &(&str, &str)| own.trim().eq_ignore_ascii_case(protocol);
    let lists = lists.iter().filter_map(|list| list.split_once(',').filter(is_own));
    lists.flat_map(|(_, ranges)| ranges.split(',')).map(|range| range.trim().replace(['[', ']'], "")).collect()
}

/// rsyslog allows a burst in each interval. An interval of 0 lifts the limit.
fn rate(params: &Params, default_burst: u32, whom: &str, notes: &mut Translation) -> Result<Option<Rate>> {
    let burst = params.number("rateLimit.burst")?.unwrap_or(default_burst);
    Ok(params.number("rateLimit.interval")?.map(|seconds| {
        if seconds == 0 {
            return Rate { per_second: 0, burst: None };
        }
        let per_second = burst.div_ceil(seconds);
        let difference = format!("{whom} may send {burst} messages at once, and then {per_second} a second");
        params.note("rateLimit.interval", &difference, notes);
        Rate { per_second, burst: Some(burst) }
    }))
}

pub(super) fn set_priority(params: &Params, options: &mut InputOptions) -> Result<()> {
    options.facility = params.parsed("facility", "name a facility, such as local0")?;
    options.severity = params.parsed("severity", "name a severity, such as info")?;
    Ok(())
}

fn unix(params: &Params, notes: &mut Translation) -> Result<UnixInput> {
    params.note_unless(
        "annotate",
        OFF,
        "nothing is added to a message; the Json format has the sender's uid and pid",
        notes,
    );
    params.get("parseTrusted");
    let path = params.required("socket")?.text();
    let waits_for_directory = !params.is_on("createPath")? && path != "/dev/log";
    let create_folder = waits_for_directory.then_some(false);
    let rate = rate(params, 200, "each of root's processes, and each other user as a whole,", notes)?;
    let root_rate = rate.clone().filter(|rate| rate.per_second > 0);
    let mut unix = UnixInput { path: path.into(), create_folder, rate, root_rate, ..UnixInput::default() };
    let has_general_parser = params.switch("useSpecialParser")? == Some(false);
    unix.options.header_by_position = has_general_parser;
    unix.options.hostname = params.text("hostName").map(str::to_owned);
    unix.options.keep_hostname = (params.is_on("parseHostname")? && has_general_parser).then_some(true);
    unix.options.keep_timestamp = (params.switch("ignoreTimestamp")? == Some(false)).then_some(true);
    unix.options.pid_from_sender = params.is_on("usePIDFromSystem")?;
    Ok(unix)
}

fn kernel(params: &Params, takes_all: bool, notes: &mut Translation) -> Result<KernelInput> {
    params.forbid("logPath", &["/proc/kmsg", "/dev/kmsg"], "remove it; the kernel log is read from /dev/kmsg")?;
    let drops_uptime = params.is_on("parseKernelTimestamp")? & !params.is_on("keepKernelTimestamp")?;
    let mut kernel = KernelInput { keep_uptime: !(drops_uptime || takes_all), ..KernelInput::default() };
    // imklog leaves the space that followed a timestamp which it has parsed.
    kernel.options.header_by_position = !drops_uptime;
    if !params.is_on("permitNonKernelFacility")? && !takes_all {
        let from_programs = Condition::Select("*.*;kern.none".parse()?);
        kernel.options.filters.push(Filter { when: Some(from_programs), then: Action::Drop });
    } else if drops_uptime {
        params.note("parseKernelTimestamp", "a line that a program wrote to /dev/kmsg keeps its own tag", notes);
    }
    Ok(kernel)
}
