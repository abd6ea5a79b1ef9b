//! Sources, and the inputs that their drivers become.

use std::path::Path;

use nix::fcntl::OFlag;
use ringlog_plan::INTERNAL_INPUT;
use ringlog_syslog::{Action, Condition, Facility, Field, HeaderForm, Selector};

use super::flow::{Flags, Head};
use super::layout::Source;
use super::network::Endpoint;
use super::options::{Named, Options, is_on, read};
use super::paths::channel;
use super::reading::Sender;
use super::tokens::{Token, statements};
use super::{Compiler, only_if};
use crate::error::Result;
use crate::written::{
    FifoInput, Input, InputOptions, JournalInput, KernelInput, StdinInput, UnixInput, UnixStreamInput,
};

const KNOWN: &str = "system internal network syslog udp udp6 tcp tcp6 unix-dgram unix-stream file wildcard-file pipe \
    stdin systemd-journal systemd-syslog default-network-drivers";
const TUNING: &str = "log-iw-size log-fetch-limit log-fifo-size so-* tcp-keepalive* tcp-keep-alive ip-tos ip-ttl \
    ip-freebind keep-alive listen-backlog dns-cache persist-name follow-freq optional threaded dynamic-window-* \
    monitor-method trim-large-messages assume-utf8 validate-utf8 store-raw-message store-legacy-msghdr exclude-kmsg \
    time-reopen internal create-dirs pass-unix-credentials max-field-size";
const PERSIST_FILE: &str = "/var/lib/syslog-ng/syslog-ng.persist";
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
                let is_kernel =
                    |name: &String| matches!(self.translation.config.inputs.get(name), Some(Input::Kernel(_)));
                if matches!(input, Input::Kernel(_)) && self.sources[source].inputs.iter().any(is_kernel) {
                    self.translation
                        .note(call.origin, "this source names the kernel log twice, and gets each line once");
                    continue;
                }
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
                options.header_as_syslog_ng.iter_mut().for_each(|it| it.form = HeaderForm::Rfc5424);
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
            "file" => self.tail(call, glob::Pattern::escape(path()?), source)?,
            "wildcard-file" => {
                let (Some(directory), Some(names)) = (call.text("base-dir")?, call.text("filename-pattern")?) else {
                    return Err(call.origin.refuse("it names no files", "add `base-dir()` and `filename-pattern()`"));
                };
                let below = if is_on(call.get("recursive"), false)? { "**/" } else { "" };
                let path = format!("{}/{below}{names}", glob::Pattern::escape(directory.trim_end_matches('/')));
                self.tail(call, path, source)?
            }
            "network" | "syslog" | "udp" | "udp6" | "tcp" | "tcp6" => {
                let options = options(Sender::Network)?;
                self.listener(call, Endpoint::of_source(call)?, options)?
            }
            "default-network-drivers" => return self.default_listeners(call, source),
            _ => return Err(call.unsupported("source", KNOWN)),
        }])
    }

    fn journal(&mut self, call: &Options<'a>, source: &str) -> Result<Input> {
        if let Some(option) =
            call.get("prefix").filter(|it| !it.text().is_ok_and(|text| ["", ".journald."].contains(&text)))
        {
            return Err(option.refuse("\".journald.\", or nothing"));
        }
        let InputOptions { facility, severity, keep_hostname, filters, .. } =
            self.input_options(call, Sender::Local, source)?;
        let facility = facility.or("local0".parse().ok());
        let options =
            InputOptions { facility, severity, keep_hostname, filters, pid_from_sender: true, ..Default::default() };
        let reads_old = is_on(call.get("read-old-records"), true)? && !self.has_run_here(call);
        let namespace = call.text("namespace")?.filter(|name| !["", "*"].contains(name)).map(str::to_owned);
        Ok(Input::Journal(JournalInput {
            from_start: (!reads_old).then_some(false),
            namespace,
            options,
            ..Default::default()
        }))
    }

    /// Then syslog-ng has logged what a file or the journal already holds.
    pub fn has_run_here(&mut self, call: &Options) -> bool {
        let has_run = self.translation.opener.metadata(Path::new(PERSIST_FILE), OFlag::empty()).is_ok();
        if has_run {
            self.translation
                .note(call.origin, "syslog-ng has run here, so ringlogd's first start skips the lines that exist");
        }
        has_run
    }

    fn kernel(&mut self, call: &Options<'a>, source: &str, keep_uptime: bool) -> Result<Input> {
        let mut filters = self.input_options(call, Sender::Local, source)?.filters;
        filters.retain(|filter| filter.then != Action::Set(Field::App, "kernel".to_owned()));
        let options = InputOptions { header_by_position: true, filters, ..InputOptions::default() };
        Ok(Input::Kernel(KernelInput { keep_uptime, options, ..KernelInput::default() }))
    }
}
