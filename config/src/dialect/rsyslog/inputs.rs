//! Input modules and `input()`.

use ringlog_plan::INTERNAL_INPUT;
use ringlog_syslog::{Action, Condition, Filter, Framing};

use super::params::{Param, Params};
use super::script::{DEFAULT_RULESET, Script};
use super::tls::{self, Tls};
use crate::dialect::posix_regex::{self, Syntax};
use crate::dialect::{Translation, addresses};
use crate::error::{Origin, Result};
use crate::written::{Input, Interval, KernelInput, Rate, TailInput, TcpInput, UdpInput, UnixInput};

const MODULES: [&str; 9] = ["imuxsock", "imklog", "imkmsg", "immark", "imudp", "imtcp", "imptcp", "imrelp", "imfile"];
const TUNING: &str = "flowcontrol ignoreownmessages usesystimestamp unlink ratelimit.severity \
    parsekerneltimestamp keepkerneltimestamp internalmsgfacility consoleloglevel ratelimitinterval ratelimitburst \
    threads batchsize timerequery scheduling* ipfreebind keepalive* maxlisteners notifyonconnection* \
    socketbacklog processonpoller failonbindfailure maxframesize discardtruncatedmsg preservecase maxdatasize \
    statefile* persiststate* maxlinesatonce maxsubmitatonce deletestateonfiledelete reopenontruncate \
    sortfiles normalizepath timeoutgranularity addmetadata use.syslogcall";

pub(super) const JOURNAL_HINT: &str = "remove imjournal and its settings, load imuxsock without SysSock.Use=\"off\" or \
    `$OmitLocalLogging on`, and set ForwardToSyslog=yes in journald.conf";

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
        "imjournal" => JOURNAL_HINT.to_owned(),
        "impstats" => "remove it; `ringlogctl status` shows the counters".to_owned(),
        _ => format!("the input modules are {}", MODULES.join(", ")),
    };
    Err(origin.refuse(format!("the module `{name}` is not supported"), hint))
}

pub(super) fn add_all(script: &Script, translation: &mut Translation) -> Result<Vec<Binding>> {
    let ruleset = ruleset_name(script, None)?;
    let mut all = Vec::new();
    for (name, module) in &script.modules {
        match name.as_str() {
            "imuxsock" => all.extend(system_socket(module, translation)?),
            "imklog" | "imkmsg" => all.push(module.clone().with("type", name)),
            "immark" => {
                let interval =
                    module.get("interval").map_or(Ok(Some(Interval::seconds(1200))), |_| module.seconds("interval"));
                translation.config.mark_interval = interval?;
                translation.set_origin(&["mark_interval"], &module.origin);
                module.finish(TUNING, translation)?;
            }
            _ => {}
        }
    }
    let written = script.inputs.iter().map(|input| {
        let kind = input.text("type").unwrap_or_default().to_ascii_lowercase();
        input.or(script.modules.get(&kind).filter(|_| kind != "imuxsock"))
    });
    let mut bindings = Vec::new();
    for params in all.into_iter().chain(written) {
        let added = add(&params, script, &mut bindings, translation);
        translation.recover(added)?;
    }
    bindings.push(Binding { input: INTERNAL_INPUT.to_owned(), rsyslog_name: "rsyslogd".to_owned(), ruleset });
    Ok(bindings)
}

fn add(params: &Params, script: &Script, bindings: &mut Vec<Binding>, translation: &mut Translation) -> Result<()> {
    let kind = params.required("type")?.text().to_ascii_lowercase();
    let ruleset = ruleset_name(script, params.get("ruleset"))?;
    let rsyslog_name = params.text("name").or(params.text("inputName")).unwrap_or(&kind);
    for mut input in inputs_of(&kind, params, script, translation)? {
        input.options_mut().timezone = params.text("defaultTZ").map(str::to_owned);
        let input = translation.add_input(input, Some(&params.origin))?;
        let allowed = script.globals.get("allowedSender");
        allowed.inspect(|param| translation.set_origin(&["inputs", &input, "allow"], &param.origin));
        bindings.push(Binding { input, rsyslog_name: rsyslog_name.to_owned(), ruleset: ruleset.clone() });
    }
    params.finish(TUNING, translation)
}

/// The one that is `given`, or else the config's default.
fn ruleset_name(script: &Script, given: Option<&Param>) -> Result<String> {
    match given.or(script.globals.get("defaultRuleset")) {
        Some(name) if script.ruleset(name.text()).is_none() => Err(name.bad_value("define a ruleset of that name")),
        name => Ok(name.map_or(DEFAULT_RULESET, Param::text).to_ascii_lowercase()),
    }
}

/// The module's `SysSock.` parameters are those of an input.
fn system_socket(module: &Params, translation: &mut Translation) -> Result<Option<Params>> {
    let mut socket = module.clone();
    for param in &mut socket.list {
        param.name =
            param.name.trim_start_matches("syssock.").replace("name", "socket").replace("hostsocket", "hostname");
    }
    for (name, turns_off) in [("use", false), ("omitLocalLogging", true)] {
        if socket.switch(name)? == Some(turns_off) {
            let difference = "it turns /dev/log off, so what programs send there is not logged; remove it";
            socket.note(name, difference, translation);
            return Ok(None);
        }
    }
    Ok(Some(socket.or(Some(&Params::new(&module.origin).with("type", "imuxsock").with("socket", "/dev/log")))))
}

fn inputs_of(kind: &str, params: &Params, script: &Script, translation: &mut Translation) -> Result<Vec<Input>> {
    match kind {
        "imuxsock" => Ok(vec![Input::Unix(unix(params)?)]),
        "imklog" | "imkmsg" => Ok(vec![Input::Kernel(kernel(params, kind == "imkmsg")?)]),
        "imfile" => Ok(vec![Input::Tail(tail(params)?)]),
        "imudp" => {
            let (allow, rate) = (allowed_senders(script, "udp"), rate(params, 10_000)?);
            let udp = UdpInput { receive_buffer: params.size("rcvBufSize")?, allow, rate, ..UdpInput::default() };
            Ok(listen(params)?.into_iter().map(|listen| Input::Udp(UdpInput { listen, ..udp.clone() })).collect())
        }
        "imtcp" | "imptcp" | "imrelp" => {
            let mut tcp = TcpInput { rate: rate(params, 10_000)?, ..TcpInput::default() };
            params.note("maxSessions", "connections are limited to 16,384 instead", translation);
            params.forbid("compression.mode", &["none"], "turn compression off at both ends")?;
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
            Err(params.required("type")?.bad_value("use imuxsock, imudp, imtcp, imptcp, imrelp or imfile"))
        }
    }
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
fn rate(params: &Params, default_burst: u32) -> Result<Option<Rate>> {
    let burst = params.number("rateLimit.burst")?.unwrap_or(default_burst);
    Ok(params.number("rateLimit.interval")?.map(|seconds| match seconds {
        0 => Rate { per_second: 0, burst: None },
        _ => Rate { per_second: burst.div_ceil(seconds), burst: Some(burst) },
    }))
}

fn unix(params: &Params) -> Result<UnixInput> {
    params.forbid("annotate", &["off"], "remove it; the Json format has the sender's credentials")?;
    params.get("parseTrusted");
    let path = params.required("socket")?.text();
    let waits_for_directory = !params.is_on("createPath")? && path != "/dev/log";
    let create_folder = waits_for_directory.then_some(false);
    let mut unix = UnixInput { path: path.into(), create_folder, rate: rate(params, 200)?, ..UnixInput::default() };
    let has_general_parser = params.switch("useSpecialParser")? == Some(false);
    unix.options.hostname = params.text("hostName").map(str::to_owned);
    unix.options.keep_hostname = (params.is_on("parseHostname")? && has_general_parser).then_some(true);
    unix.options.keep_timestamp = (params.switch("ignoreTimestamp")? == Some(false)).then_some(true);
    unix.options.pid_from_sender = params.is_on("usePIDFromSystem")?;
    Ok(unix)
}

fn kernel(params: &Params, takes_all: bool) -> Result<KernelInput> {
    params.forbid("logPath", &["/proc/kmsg", "/dev/kmsg"], "remove it; the kernel log is read from /dev/kmsg")?;
    let mut kernel = KernelInput::default();
    if !params.is_on("permitNonKernelFacility")? && !takes_all {
        let from_programs = Condition::Select("*.*;kern.none".parse()?);
        kernel.options.filters.push(Filter { when: Some(from_programs), then: Action::Drop });
    }
    Ok(kernel)
}

fn tail(params: &Params) -> Result<TailInput> {
    params.forbid("readMode", &["0", "2"], "say with startmsg.regex how a record starts")?;
    params.forbid("escapeLF", &["on"], "remove it; a record is always one line")?;
    let compile =
        |regex: &Param| posix_regex::compile(regex.text(), Syntax::Extended).map_err(|error| regex.origin.blame(error));
    let unindented = (params.text("readMode") == Some("2")).then(|| r"^[^ \t]".to_owned());
    let polling_interval = params.seconds("pollingInterval")?.unwrap_or(Interval::seconds(10));
    let path = params.required("file")?.text().to_owned();
    let record_start = params.get("startmsg.regex").map(compile).transpose()?;
    let mut tail = TailInput {
        path,
        poll: (params.text("mode") == Some("polling")).then_some(polling_interval),
        record_start: record_start.map(|regex| regex.to_string()).or(unindented),
        record_timeout: params.seconds("readTimeout")?,
        from_start: params.is_on("freshStartTail")?.then_some(false),
        ..TailInput::default()
    };
    tail.options.tag = Some(params.required("tag")?.text().to_owned());
    tail.options.facility = params.parsed("facility", "name a facility, such as local0")?.or("local0".parse().ok());
    tail.options.severity = params.parsed("severity", "name a severity, such as info")?;
    tail.options.unparsed = params.is_on("needParse")?.then_some(false);
    Ok(tail)
}
