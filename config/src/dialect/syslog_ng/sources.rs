//! Sources, and the inputs that their drivers become.

use std::path::Path;

use ringlog_plan::INTERNAL_INPUT;
use ringlog_syslog::{Action, Condition, Facility, Field, Selector};

use super::flow::{Flags, Head};
use super::layout::Source;
use super::options::{Named, Options, is_on, read};
use super::paths::channel;
use super::reading::Sender;
use super::tokens::{Token, keyword, statements};
use super::{Compiler, only_if};
use crate::dialect::addresses;
use crate::error::Result;
use crate::written::{
    FifoInput, Input, InputOptions, KernelInput, StdinInput, TailInput, TcpInput, UdpInput, UnixInput, UnixStreamInput,
};

const KNOWN: &str = "system internal network syslog udp udp6 tcp tcp6 unix-dgram unix-stream file wildcard-file pipe \
    stdin systemd-journal systemd-syslog default-network-drivers";
const TUNING: &str = "log-iw-size log-fetch-limit log-fifo-size so-* tcp-keepalive* tcp-keep-alive ip-tos ip-ttl \
    ip-freebind keep-alive listen-backlog dns-cache persist-name follow-freq optional threaded dynamic-window-* \
    monitor-method trim-large-messages assume-utf8 validate-utf8 store-raw-message store-legacy-msghdr exclude-kmsg \
    time-reopen internal create-dirs pass-unix-credentials max-field-size";
const SYSTEMD_IS_RUNNING: &str = "/run/systemd/system";

impl<'a> Compiler<'a> {
    pub fn source(&mut self, name: &str, braces: &'a Token) -> Result<Vec<Head>> {
        if let Some(heads) = self.heads.get(&std::ptr::from_ref(braces)) {
            return Ok(heads.clone());
        }
        let own = self.sources.len();
        self.sources.push(Source { name: name.to_owned(), inputs: Vec::new(), filters: Vec::new(), paths: Vec::new() });
        let mut heads = vec![Head { source: own, steps: Vec::new(), flags: Flags::default() }];
        for statement in statements(braces.braces().unwrap_or_default()) {
            match channel(statement)? {
                Some(braces) => heads.extend(self.body(braces, None, name)?.into_heads()),
                None => {
                    let added = Options::of_call(statement).and_then(|call| self.add_driver(&call, own));
                    self.translation.recover(added)?;
                }
            }
        }
        heads.retain(|head| !self.sources[head.source].inputs.is_empty());
        self.heads.insert(braces, heads.clone());
        Ok(heads)
    }

    fn add_driver(&mut self, call: &Options<'a>, source: usize) -> Result<()> {
        let name = self.sources[source].name.clone();
        if call.name == "internal" {
            if self.sources.iter().any(|source| source.inputs.iter().any(|input| input == INTERNAL_INPUT)) {
                return Err(call.origin.refuse("`internal()` is in use twice", "remove one"));
            }
            let marks = Condition::Select(Selector::from_fn(|priority| priority.facility == Facility::MARK));
            let has_marks = read(self.globals.get("mark-freq mark"), Named::number::<u64>)?.is_some_and(|it| it > 0);
            self.sources[source].filters.extend(has_marks.then(|| only_if(marks, Action::Facility(Facility::SYSLOG))));
            self.sources[source].inputs.push(INTERNAL_INPUT.to_owned());
        } else {
            for input in self.inputs(call, &name)? {
                let input = self.translation.add_input(input, Some(call.origin))?;
                self.sources[source].inputs.push(input);
            }
        }
        call.finish(TUNING, self.translation)
    }

    fn inputs(&mut self, call: &Options<'a>, source: &str) -> Result<Vec<Input>> {
        let path = || call.required::<1>("\"PATH\"").map(|[path]| path.text.as_str());
        let mut options = |sender| self.input_options(call, sender, source);
        Ok(vec![match call.name.as_str() {
            "systemd-journal" => self.journal(call, source)?,
            "system" if Path::new(SYSTEMD_IS_RUNNING).exists() => self.journal(call, source)?,
            "system" => {
                let mut options = InputOptions { pid_from_sender: true, ..options(Sender::Local)? };
                options.header_as_syslog_ng.iter_mut().for_each(|it| it.form = ringlog_syslog::HeaderForm::Rfc5424);
                let socket = Input::Unix(UnixInput { path: "/dev/log".into(), options, ..UnixInput::default() });
                return Ok(vec![socket, self.kernel(call, source, false)?]);
            }
            "systemd-syslog" => {
                let path = "/run/systemd/journal/syslog".into();
                Input::Unix(UnixInput { path, options: options(Sender::Local)?, ..UnixInput::default() })
            }
            "unix-dgram" | "unix-stream" => {
                let (path, options, mode) =
                    (path()?.into(), options(Sender::Local)?, read(call.get("perm"), Named::mode)?.flatten());
                let [owner, group] =
                    [read(call.get("owner"), Named::id)?.flatten(), read(call.get("group"), Named::id)?.flatten()];
                match call.name.as_str() {
                    "unix-dgram" => {
                        Input::Unix(UnixInput { path, owner, group, mode, options, ..UnixInput::default() })
                    }
                    _ => {
                        let max_connections = read(call.get("max-connections"), Named::number)?;
                        Input::UnixStream(UnixStreamInput {
                            path,
                            owner,
                            group,
                            mode,
                            max_connections,
                            options,
                            ..Default::default()
                        })
                    }
                }
            }
            "file" | "pipe" if ["/proc/kmsg", "/dev/kmsg"].contains(&path()?) => {
                let keeps_uptime = path()? == "/proc/kmsg";
                call.get("format");
                self.kernel(call, source, keeps_uptime)?
            }
            "stdin" => Input::Stdin(StdinInput { options: options(Sender::File)?, ..StdinInput::default() }),
            "file" | "pipe" if path()? == "/dev/stdin" => {
                Input::Stdin(StdinInput { options: options(Sender::File)?, ..StdinInput::default() })
            }
            "pipe" | "fifo" => Input::Fifo(FifoInput {
                path: path()?.into(),
                options: options(Sender::Local)?,
                ..FifoInput::default()
            }),
            "file" => tail(call, glob::Pattern::escape(path()?), options(Sender::File)?)?,
            "wildcard-file" => {
                let (Some(directory), Some(names)) = (call.text("base-dir")?, call.text("filename-pattern")?) else {
                    return Err(call.origin.refuse("it names no files", "add `base-dir()` and `filename-pattern()`"));
                };
                let below = if is_on(call.get("recursive"), false)? { "**/" } else { "" };
                let path = format!("{}/{below}{names}", glob::Pattern::escape(directory.trim_end_matches('/')));
                tail(call, path, options(Sender::File)?)?
            }
            "network" | "syslog" | "udp" | "udp6" | "tcp" | "tcp6" => {
                let options = options(Sender::Network)?;
                self.listener(call, Endpoint::of(call)?, options)?
            }
            "default-network-drivers" => return self.default_listeners(call, source),
            _ => return Err(call.unsupported("source", KNOWN)),
        }])
    }

    fn journal(&mut self, call: &Options<'a>, _source: &str) -> Result<Input> {
        Err(call.unsupported("source", KNOWN))
    }

    fn kernel(&mut self, call: &Options<'a>, source: &str, keep_uptime: bool) -> Result<Input> {
        let mut filters = self.input_options(call, Sender::Local, source)?.filters;
        filters.retain(|filter| filter.then != Action::Set(Field::App, "kernel".to_owned()));
        let options = InputOptions { header_by_position: true, filters, ..InputOptions::default() };
        Ok(Input::Kernel(KernelInput { keep_uptime, options, ..KernelInput::default() }))
    }

    fn listener(&mut self, call: &Options<'a>, endpoint: Endpoint, options: InputOptions) -> Result<Input> {
        call.no_values()?;
        let host = match (call.text("ip localip")?, endpoint.is_ipv6) {
            (None | Some(""), false) => "0.0.0.0",
            (None | Some(""), true) => "::",
            (Some("localhost"), is_ipv6) => {
                if is_ipv6 {
                    "::1"
                } else {
                    "127.0.0.1"
                }
            }
            (Some(address), _) => address,
        };
        let (listen, max_connections) =
            (addresses::join(host, &endpoint.port), read(call.get("max-connections"), Named::number)?);
        if host == "::" {
            self.translation.note(call.origin, "this receives only IPv6; for IPv4 too, add a driver for that");
        }
        if endpoint.is_udp {
            return Ok(Input::Udp(UdpInput { listen, options, ..UdpInput::default() }));
        }
        let tls = match call.get("tls") {
            None if endpoint.is_tls => return Err(call.origin.refuse("it has no certificate", "add `tls(...)`")),
            tls => tls.filter(|_| endpoint.is_tls).map(|tls| self.tls_server(tls)).transpose()?,
        };
        Ok(Input::Tcp(TcpInput { listen, tls, max_connections, options, ..TcpInput::default() }))
    }

    fn default_listeners(&mut self, call: &Options<'a>, source: &str) -> Result<Vec<Input>> {
        self.translation.note(call.origin, "no application's parser is run, and TLS is offered only with `tls()`");
        let mut options = self.input_options(call, Sender::Network, source)?;
        options.header_as_syslog_ng.iter_mut().for_each(|header| header.form = ringlog_syslog::HeaderForm::Rfc5424);
        let mut inputs = Vec::new();
        for (name, default) in
            [("udp-port", "514"), ("tcp-port", "514"), ("rfc5424-tcp-port", "601"), ("rfc5424-tls-port", "6514")]
        {
            let (port, is_tls) = (call.text(name)?.unwrap_or(default).to_owned(), name.contains("tls"));
            if !is_tls || call.get("tls").is_some() {
                let endpoint = Endpoint { is_udp: name == "udp-port", is_tls, is_ipv6: false, is_framed: false, port };
                inputs.push(self.listener(call, endpoint, options.clone())?);
            }
        }
        Ok(inputs)
    }
}

fn tail(call: &Options, path: String, options: InputOptions) -> Result<Input> {
    let pattern = |name| {
        call.get(name)
            .map(|it| {
                super::patterns::Matcher::new(it.value()?, &Options::empty(String::new(), call.origin))?.pattern()
            })
            .transpose()
    };
    let (start, end) = (pattern("multi-line-prefix")?, pattern("multi-line-suffix")?);
    let (record_start, record_end) = match call.text("multi-line-mode")?.map(keyword).as_deref() {
        None | Some("none") => (None, None),
        Some("indented") => (Some("^[^ \\t]".to_owned()), None),
        Some("regexp" | "prefix-garbage") => (start.map(|it| it.to_string()), None),
        Some("prefix-suffix") => (None, end.map(|it| it.to_string())),
        Some(other) => {
            return Err(call.origin.refuse(format!("the mode `{other}` is not supported"), "use indented or regexp"));
        }
    };
    let record_timeout = read(call.get("multi-line-timeout"), Named::number)?.map(crate::written::Interval::seconds);
    let max_files = read(call.get("max-files"), Named::number)?;
    let options = InputOptions { unparsed: Some(false), tag: Some(String::new()), ..options };
    Ok(Input::Tail(TailInput {
        path,
        record_start,
        record_end,
        record_timeout,
        max_files,
        options,
        ..TailInput::default()
    }))
}

/// What the network drivers of sources and destinations have in common.
pub(super) struct Endpoint {
    pub is_udp: bool,
    pub is_tls: bool,
    pub is_ipv6: bool,
    /// Each message on a stream has its length before it.
    pub is_framed: bool,
    pub port: String,
}

impl Endpoint {
    pub fn of(call: &Options) -> Result<Self> {
        let implied = if call.name.starts_with("udp") {
            "udp"
        } else if call.name.starts_with("tcp") && call.get("tls").is_some() {
            "tls"
        } else {
            "tcp"
        };
        let transport = call.text("transport")?.map_or(implied.to_owned(), keyword);
        if !["udp", "tcp", "tls", "text", "framed", "auto"].contains(&transport.as_str()) {
            return Err(call
                .origin
                .refuse(format!("the transport `{transport}` is not supported"), "use udp, tcp or tls"));
        }
        let is_syslog = call.name == "syslog";
        let default = match transport.as_str() {
            "tcp" if is_syslog => "601",
            "tls" if is_syslog => "6514",
            _ => addresses::SYSLOG_PORT,
        };
        Ok(Endpoint {
            is_udp: transport == "udp",
            is_tls: transport == "tls" || transport != "udp" && transport != "tcp" && call.get("tls").is_some(),
            is_ipv6: call.name.ends_with('6') || read(call.get("ip-protocol"), Named::number::<u8>)? == Some(6),
            is_framed: transport == "framed" || is_syslog && ["tcp", "tls"].contains(&transport.as_str()),
            port: call.text("port localport destport")?.unwrap_or(default).to_owned(),
        })
    }
}
