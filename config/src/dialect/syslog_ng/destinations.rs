//! The drivers of destinations, and the outputs that they become.

use std::time::Duration;

use ringlog_plan::{HandlerProtocol, RelayFraming};
use ringlog_syslog::Format;

use super::network::Endpoint;
use super::options::{Named, Options, is_on, read};
use super::pragmas::virtual_console;
use super::reading::one_line;
use super::templates::{Style, exactly};
use super::tokens::{Token, spell};
use super::{Compiler, always};
use crate::dialect::addresses::{self, file_or_terminal};
use crate::dialect::names;
use crate::error::Result;
use crate::written::{
    Destination, Fifo, File, Interval, Kafka, Mode, Notify, Output, Program, Relay, Size, Stdout, Unix, UnixStream,
};

const KNOWN: &str = "file pipe network syslog udp udp6 tcp tcp6 unix-dgram unix-stream usertty program stdout kafka \
    kafka-c http elasticsearch-http opensearch";
const TUNING: &str = "flush-* sync sync-freq log-fifo-size throttle time-reap time-reopen keep-alive so-* \
    tcp-keepalive* tcp-keep-alive ip-tos ip-ttl persist-name threaded mark-freq mark-mode optional close-on-input \
    on-error internal workers sync-send poll-timeout batch-*";
const DISK_BUFFER_TUNING: &str = "mem-buf-* qout-size reliable dir compaction truncate-size-ratio prealloc \
    flow-control-window-* front-cache-size";
/// `$FULLHOST` is the host with any chain.
const FILE_LINE: &str = "$STAMP $FULLHOST $MSGHDR$MSG\n";
const RELAY_LINE: &str = "<$PRI>$DATE $FULLHOST $MSGHDR$MSG\n";
const TERMINAL_LINE: &str = "$FULLDATE $FULLHOST $MSG\n";
const KAFKA_MESSAGE: &str = "$ISODATE $HOST $MSGHDR$MSG";
const RFC5424_HEADER: &str = "<$PRI>1 $ISODATE ${FULLHOST:--} ${PROGRAM:--} ${PID:--} ${MSGID:--} ${SDATA:--} ";

impl<'a> Compiler<'a> {
    /// Returns its name, or None if it discards what it is given. `label` is the destination's name, if it has one.
    pub fn add_output(&mut self, label: &str, statement: &'a [Token]) -> Result<Option<String>> {
        let mut call = Options::of_call(statement)?;
        let mut output = match self.store(&mut call)? {
            Some(output) => output,
            None => {
                let Some(to) = self.target(&call)? else { return Ok(None) };
                Output { format: Some(self.format(&call, &to)?), ..Output::new(to) }
            }
        };
        if call.has_flag("no-multi-line") {
            self.before.insert(0, always(one_line()));
        }
        output.filters = std::mem::take(&mut self.before);
        output.filters.extend(Vec::from_iter(output.filters.iter().filter_map(super::value_pairs::shortened)));
        if let Some(option) = call.or(self.globals, "suppress").filter(|option| option.number::<u64>().ok() != Some(0))
        {
            output.compress_repeats = Some(Interval(Duration::from_secs(option.number()?)));
            self.translation.note(&option.token.origin, "repeats are summed up as `last message repeated N times`");
        }
        if let Some(buffer) = call.get("disk-buffer").map(Named::options).transpose()? {
            let size = read(buffer.get("disk-buf-size capacity-bytes"), Named::number::<u64>)?;
            output.spool.max_size = size.map(|bytes| Size(bytes.max(1 << 20)));
            buffer.finish(DISK_BUFFER_TUNING, self.translation)?;
        }
        call.finish(TUNING, self.translation)?;
        let label = Some(label).filter(|label| !label.is_empty());
        // A store's statement may hold a password, which must have no bearing on a name.
        let rule = names::place_in_store(&output.to).unwrap_or_else(|| spell(statement));
        self.translation.add_output(output, label, &rule, Some(call.origin)).map(Some)
    }

    fn target(&mut self, call: &Options<'a>) -> Result<Option<Destination>> {
        let value = || call.required::<1>("\"...\"").map(|[value]| value);
        Ok(Some(match call.name.as_str() {
            "getvirtconsole" => return Ok(file_or_terminal(File::literal(virtual_console().as_ref()))),
            "stdout" => Destination::Stdout(Stdout {}),
            "file" => return self.file(call, value()?),
            "pipe" | "fifo" => return self.pipe(call, value()?),
            "unix-dgram" => Destination::Unix(Unix { path: value()?.text.clone().into() }),
            "unix-stream" => {
                Destination::UnixStream(UnixStream { path: value()?.text.clone().into(), ..Default::default() })
            }
            "usertty" => {
                Destination::Notify(Notify { users: Some(vec![value()?.text.clone()]).filter(|it| it != &["*"]) })
            }
            "program" => {
                self.translation.note(call.origin, "the program runs as an unprivileged user, not as root");
                let (shell, protocol) = (Some(value()?.text.clone()), HandlerProtocol::NoAck);
                let inherit_environment = is_on(call.get("inherit-environment"), true)?;
                Destination::Program(Program { shell, protocol, inherit_environment, ..Program::default() })
            }
            "network" | "syslog" | "udp" | "udp6" | "tcp" | "tcp6" => self.relay(call, value()?)?,
            "kafka" | "kafka-c" => self.kafka(call)?,
            _ => return Err(call.unsupported("destination", KNOWN)),
        }))
    }

    fn file(&mut self, call: &Options<'a>, path: &Token) -> Result<Option<Destination>> {
        let style = self.style(Some(call), false)?;
        let path = self.template(&path.text, &style, &path.origin)?;
        Ok(file_or_terminal(File { path, sync: is_on(call.get("fsync"), false)?, ..self.ownership(call)? }))
    }

    /// People write to a terminal or to standard output with `pipe()` too.
    fn pipe(&mut self, call: &Options<'a>, path: &Token) -> Result<Option<Destination>> {
        let is_stream = path.text.starts_with("/dev/std") || path.text.contains("/fd/");
        match self.file(call, path)? {
            _ if path.text.contains('$') => {
                Err(path.origin.refuse("the path of a pipe cannot hold a macro", "name one pipe"))
            }
            Some(Destination::File(File { owner, group, mode, .. })) if !is_stream => {
                Ok(Some(Destination::Fifo(Fifo { path: path.text.clone().into(), owner, group, mode })))
            }
            other => Ok(other),
        }
    }

    fn ownership(&mut self, call: &Options<'a>) -> Result<File> {
        let globals = self.globals;
        let id = |name| read(call.or(globals, name), Named::id).map(Option::flatten);
        let mode =
            |name, default| read(call.or(globals, name), Named::mode).map(|mode| mode.unwrap_or(Some(Mode(default))));
        is_on(call.or(globals, "create-dirs"), false)?;
        Ok(File {
            owner: id("owner")?,
            group: id("group")?,
            mode: mode("perm", 0o600)?,
            folder_owner: id("dir-owner")?,
            folder_group: id("dir-group")?,
            folder_mode: mode("dir-perm", 0o700)?,
            ..File::default()
        })
    }

    fn relay(&mut self, call: &Options<'a>, host: &Token) -> Result<Destination> {
        if call.get("localport").is_some() || is_on(call.get("spoof-source"), false)? {
            let fault = "a relay cannot choose its own port, or send from another's address";
            return Err(call.origin.refuse(fault, "remove `localport` and `spoof-source`"));
        }
        let endpoint = Endpoint::of(call)?;
        let failover = call.get("failover").map(Named::options).transpose()?;
        let mut hosts = vec![host.text.as_str()];
        for servers in [call.get("failover-servers"), failover.as_ref().and_then(|it| it.get("servers"))] {
            hosts.extend(read(servers, Named::texts)?.into_iter().flatten());
        }
        failover.map(|failover| failover.finish("failback", self.translation)).transpose()?;
        let mut relay = match &Vec::from_iter(hosts.iter().map(|host| addresses::join(host, &endpoint.port)))[..] {
            [only] => Relay::to(only),
            several => {
                self.translation.note(call.origin, "the relay returns to an earlier server once that works again");
                Relay { addresses: several.to_vec(), ..Relay::default() }
            }
        };
        let longest = read(call.get("truncate-size"), Named::number)?.map(Size);
        if endpoint.is_udp {
            return Ok(Destination::Udp(Relay { max_datagram: longest, ..relay }));
        }
        if endpoint.is_framed {
            (relay.framing, relay.keep_newlines) = (RelayFraming::OctetCounted, true);
        }
        let tls = call.get("tls").filter(|_| endpoint.is_tls).map(|tls| self.tls_client(tls)).transpose()?;
        Ok(Destination::Tcp(Relay {
            tls: tls.or(endpoint.is_tls.then(Default::default)),
            max_length: longest,
            ..relay
        }))
    }

    fn kafka(&mut self, call: &Options<'a>) -> Result<Destination> {
        let style = self.style(Some(call), false)?;
        let mut template = |name| call.text(name)?.map(|text| self.template(text, &style, call.origin)).transpose();
        let (Some(servers), Some(topic)) = (call.text("bootstrap-servers")?, template("topic")?) else {
            return Err(call.origin.refuse("it has no brokers or no topic", "add `bootstrap-servers()` and `topic()`"));
        };
        let brokers = servers.split(',').map(|server| server.trim().to_owned()).collect();
        Ok(Destination::Kafka(Kafka { brokers, topic, key: template("key")?, ..Kafka::default() }))
    }

    fn format(&mut self, call: &Options<'a>, to: &Destination) -> Result<Format> {
        use Destination::*;
        let is_relay = matches!(to, Udp(_) | Tcp(_) | Unix(_) | UnixStream(_));
        let is_rfc5424 = call.has_flag("syslog-protocol") || call.name == "syslog";
        let global = self.globals.get(if is_relay { "proto-template" } else { "file-template" });
        let own = call.get(if matches!(to, Kafka(_)) { "message" } else { "template" });
        let written = own.or(global.filter(|_| !is_rfc5424 && !matches!(to, Notify(_) | Kafka(_))));
        let escapes = is_on(call.or(self.globals, "template-escape"), false)?;
        let plain = self.style(Some(call), true)?;
        let (text, style) = match written {
            Some(option) => self.template_with_style(option.value()?, Style { escapes, ..plain.clone() })?,
            None if is_rfc5424 => ("$MSG".to_owned(), plain.clone()),
            None if matches!(to, Kafka(_)) => (KAFKA_MESSAGE.to_owned(), plain.clone()),
            None if matches!(to, Notify(_)) => (TERMINAL_LINE.to_owned(), plain.clone()),
            None => (if is_relay { RELAY_LINE } else { FILE_LINE }.to_owned(), plain.clone()),
        };
        let origin = written.map_or(call.origin, |option| &option.values[0].origin);
        let mut line = self.template(&text, &style, origin)?;
        if is_rfc5424 {
            line = format!("{}{line}\n", self.template(RFC5424_HEADER, &plain, origin)?);
        }
        // The other destinations end each line themselves.
        let has_frames =
            matches!(to, Udp(_) | Unix(_) | Kafka(_) | Tcp(Relay { framing: RelayFraming::OctetCounted, .. }));
        if !has_frames && !line.ends_with('\n') {
            self.translation.note(origin, "this template does not end in a newline, so one is added");
        }
        let template = if has_frames { exactly(&line) } else { line.parse().map_err(Into::into) };
        template.map(Format::Template).map_err(|error| origin.blame(error))
    }
}
