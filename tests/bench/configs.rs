//! A job in each contender's own language. ringlogd keeps its defaults; the peers get large batches, windows and
//! buffers, no name look-ups, and flow control so that they lose nothing.

use crate::job::{DROPPED_PATTERNS, DROPPED_TEXTS, Files, Input, Job, Syntax, WRITTEN_FIELDS};

pub fn ringlogd(job: &Job) -> String {
    let input = match job.input {
        Input::Tcp { .. } => r#"Tcp(listen: "127.0.0.1:$PORT_in")"#,
        Input::Udp => r#"Udp(listen: "127.0.0.1:$PORT_in")"#,
        Input::Unix => r#"Unix(path: "$DIR/in.sock", keep_hostname: true)"#,
        Input::Tail => r#"Tail(path: "$DIR/in/*.log", unparsed: true)"#,
    };
    if let Files::ByField(syntax) = job.files {
        return ringlogd_by_field(input, syntax);
    }
    let mut treatment = "format: Traditional".to_owned();
    if job.files == Files::FilteredJson {
        let texts = DROPPED_TEXTS.map(|text| format!("(when: Contains(Msg, {text:?}), then: Drop)"));
        let patterns = DROPPED_PATTERNS.map(|pattern| format!("(when: Regex(Msg, {pattern:?}), then: Drop)"));
        treatment = format!("format: Json, filters: [{}]", [texts, patterns].concat().join(", "));
    }
    let mut outputs = String::new();
    for file in job.output_files() {
        let (name, facility) = (file.name, file.facility.unwrap_or("*".into()));
        outputs += &format!(
            r#""{name}": (from: ["in"], select: "{facility}.*", to: File(path: "$DIR/{name}"), {treatment}),"#
        );
    }
    if job.relay {
        outputs += r#""relay": (from: ["in"], to: Tcp(address: "127.0.0.1:$PORT_relay"), format: Rfc3164)"#;
    }
    format!(r#"(inputs: {{"in": {input}}}, outputs: {{{outputs}}})"#)
}

fn ringlogd_by_field(input: &str, syntax: Syntax) -> String {
    let (template, is_error) = (written_fields("{.", "}"), r#"Equals(Named("level"), "error")"#);
    let input = input.replace(')', &format!(", filters: [(then: Parse({syntax:?}))])"));
    let output = |name: &str, when: &str| {
        format!(
            r#""{name}": (from: ["in"], when: {when}, to: File(path: "$DIR/{name}"), format: Template("{template}"))"#
        )
    };
    let (errors, others) = (output("out0", is_error), output("out1", &format!("Not({is_error})")));
    format!(r#"(inputs: {{"in": {input}}}, outputs: {{{errors}, {others}}})"#)
}

fn written_fields(before: &str, after: &str) -> String {
    WRITTEN_FIELDS.map(|name| format!("{before}{name}{after}")).join(" ")
}

pub const RSYSLOG_JSON: &str = r#"
template(name="json" type="list" option.jsonf="on") {
    property(outname="time" name="timereported" dateFormat="rfc3339" format="jsonf")
    property(outname="received" name="timegenerated" dateFormat="rfc3339" format="jsonf")
    property(outname="pri" name="pri" format="jsonf")
    property(outname="facility" name="syslogfacility-text" format="jsonf")
    property(outname="severity" name="syslogseverity-text" format="jsonf")
    property(outname="host" name="hostname" format="jsonf")
    property(outname="app" name="app-name" format="jsonf")
    property(outname="pid" name="procid" format="jsonf")
    property(outname="msgid" name="msgid" format="jsonf")
    property(outname="sd" name="structured-data" format="jsonf")
    property(outname="msg" name="msg" format="jsonf")
    property(outname="peer" name="fromhost-ip" format="jsonf")
}"#;

/// The settings that come before any input.
pub fn rsyslog_preamble(threads: u32) -> String {
    format!(
        r#"global(net.enableDNS="off")
main_queue(queue.type="FixedArray" queue.size="200000" queue.dequeueBatchSize="4096" queue.workerThreads="{threads}")
syslog.* stop
"#
    )
}

pub fn rsyslog(job: &Job, threads: u32) -> String {
    let mut lines = vec![rsyslog_preamble(threads)];
    let at = r#"address="127.0.0.1" port="$PORT_in""#;
    lines.push(match job.input {
        Input::Tcp { .. } => {
            format!(r#"module(load="imptcp" threads="{threads}") input(type="imptcp" {at} socketBacklog="4096")"#)
        }
        Input::Udp => format!(
            r#"module(load="imudp" batchSize="128" timeRequery="64") input(type="imudp" {at} rcvBufSize="16m")"#
        ),
        Input::Unix => r#"module(load="imuxsock" SysSock.Use="off")
            input(type="imuxsock" Socket="$DIR/in.sock" UseSpecialParser="off" ParseHostname="on")"#
            .to_owned(),
        Input::Tail => r#"module(load="imfile") input(type="imfile" file="$DIR/in/*.log" tag="app:")"#.to_owned(),
    });
    if let Files::ByField(syntax) = job.files {
        return lines.join("\n") + &rsyslog_by_field(syntax);
    }
    let mut template = "RSYSLOG_TraditionalFileFormat";
    if job.files == Files::FilteredJson {
        template = "json";
        lines.push(RSYSLOG_JSON.to_owned());
        lines.extend(DROPPED_TEXTS.map(|text| format!(":msg, contains, {text:?} stop")));
        lines.extend(DROPPED_PATTERNS.map(|pattern| format!(":msg, ereregex, {pattern:?} stop")));
    }
    for file in job.output_files() {
        let (name, facility) = (file.name, file.facility.unwrap_or("*".into()));
        lines.push(format!(
            r#"{facility}.* action(type="omfile" file="$DIR/{name}" template="{template}" ioBufferSize="256k")"#
        ));
    }
    if job.relay {
        let relay = r#"action(type="omfwd" protocol="tcp" target="127.0.0.1" port="$PORT_relay" action.resumeRetryCount="-1"
            queue.type="LinkedList" queue.size="200000" queue.dequeueBatchSize="4096"
            queue.filename="relay" queue.maxFileSize="64m")"#;
        lines.push(relay.to_owned());
    }
    lines.join("\n")
}

fn rsyslog_by_field(syntax: Syntax) -> String {
    let (module, settings) = match syntax {
        Syntax::Json => ("mmjsonparse", r#"cookie="""#),
        Syntax::KeyValue => ("mmnormalize", r#"rule=["rule=: %.:name-value-list%"]"#),
    };
    let write = |name| format!(r#"action(type="omfile" file="$DIR/{name}" template="fields" ioBufferSize="256k")"#);
    let (template, errors, others) = (written_fields("%$!", "%"), write("out0"), write("out1"));
    format!(
        r#"
module(load="{module}")
template(name="fields" type="string" string="{template}\n")
action(type="{module}" {settings})
if $!level == "error" then {errors} else {others}"#
    )
}

pub const SYSLOG_NG_OPTIONS: &str =
    "options { use-dns(no); dns-cache(no); keep-hostname(yes); flush-lines(1000); stats-freq(0); mark-mode(none); };";

pub const SYSLOG_NG_JSON: &str = "$(format-json time=$ISODATE received=$R_ISODATE pri=$PRI facility=$FACILITY severity=$LEVEL host=$HOST app=$PROGRAM pid=$PID msgid=$MSGID sd=$SDATA msg=$MESSAGE peer=$SOURCEIP)";

pub fn syslog_ng(job: &Job) -> String {
    let is_json = job.files == Files::FilteredJson;
    let at = r#"ip("127.0.0.1") port($PORT_in)"#;
    // The window is divided among the connections or files.
    let tuning = |shares: usize| format!("log-fetch-limit(1000) log-iw-size({})", (shares * 1000).max(160_000));
    let source = match job.input {
        Input::Tcp { connections } => {
            let flags = if is_json { "flags(syslog-protocol)" } else { "" };
            let limits = format!("max-connections({connections}) listen-backlog(4096)");
            format!(r#"network({at} transport("tcp") {limits} {} {flags})"#, tuning(connections))
        }
        Input::Udp => format!(r#"network({at} transport("udp") so-rcvbuf(4194304) {})"#, tuning(1)),
        Input::Unix => format!(r#"unix-dgram("$DIR/in.sock" flags(expect-hostname) so-passcred(no) {})"#, tuning(1)),
        Input::Tail => format!(
            r#"wildcard-file(base-dir("$DIR/in") filename-pattern("*.log") max-files(2) follow-freq(0.01) flags(no-parse) {})"#,
            tuning(2)
        ),
    };
    let mut lines = vec![SYSLOG_NG_OPTIONS.to_owned(), format!("source in {{ {source}; }};")];
    if let Files::ByField(syntax) = job.files {
        return lines.join("\n") + &syslog_ng_by_field(syntax);
    }
    let mut route = |filter: &str, destination: &str| {
        lines.push(format!("log {{ source(in); {filter} destination {{ {destination}; }}; flags(flow-control); }};"));
    };
    for file in job.output_files() {
        let (filter, template) = match file.facility {
            Some(facility) => (format!("filter {{ facility({facility}); }};"), String::new()),
            None if is_json => (syslog_ng_filters(), format!(r#"template("{SYSLOG_NG_JSON}\n")"#)),
            None => (String::new(), String::new()),
        };
        route(&filter, &format!(r#"file("$DIR/{}" {template})"#, file.name));
    }
    if job.relay {
        let buffer = r#"disk-buffer(dir("$DIR/syslog-ng") disk-buf-size(4000000000) reliable(no))"#;
        route("", &format!(r#"network("127.0.0.1" port($PORT_relay) {buffer})"#));
    }
    lines.join("\n")
}

fn syslog_ng_by_field(syntax: Syntax) -> String {
    let (parser, template) =
        (if syntax == Syntax::Json { "json-parser" } else { "kv-parser" }, written_fields("${", "}"));
    let write = |name| format!(r#"destination {{ file("$DIR/{name}" template("{template}\n")); }};"#);
    let (errors, others) = (write("out0"), write("out1"));
    format!(
        r#"
log {{
    source(in);
    parser {{ {parser}(); }};
    if (match("error" value("level") type(string))) {{ {errors} }} else {{ {others} }};
    flags(flow-control);
}};"#
    )
}

fn syslog_ng_filters() -> String {
    let texts = DROPPED_TEXTS.map(|text| format!("not message({text:?} type(string) flags(substring))"));
    let patterns = DROPPED_PATTERNS.map(|pattern| format!("not message({pattern:?})"));
    format!("filter {{ {}; }};", [texts, patterns].concat().join(" and "))
}
