//! The options that every source has, which say how a message is read and whose name it gets.

use std::path::Path;

use ringlog_syslog::{Action, Facility, Field, HeaderForm, PeerName, SyslogNgHeader};

use super::options::{Named, Options, is_on, read};
use super::templates::literal;
use super::tokens::keyword;
use super::{Compiler, always, fixed, macros};
use crate::dialect::{HOSTS_FILE, posix_regex};
use crate::error::Result;
use crate::written::InputOptions;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sender {
    /// A program on this machine, which names no host.
    Local,
    File,
    Network,
}

/// What the flag `no-multi-line` does.
pub(super) fn one_line() -> Action {
    Action::Rewrite(Field::Msg, fixed(r"[\r\n\x00]"), " ".to_owned())
}

impl<'a> Compiler<'a> {
    pub fn input_options(&mut self, call: &Options<'a>, sender: Sender, source: &str) -> Result<InputOptions> {
        let globals = self.globals;
        let switch = |names, default| is_on(call.or(globals, names), default);
        let (keeps_host, chains) = (switch("keep-hostname", false)?, switch("chain-hostnames long-hostnames", false)?);
        let header = self.header(call, sender)?;
        let mut actions = Vec::new();
        // Only a message that names no host is chained in spite of `keep-hostname`.
        if chains && (!keeps_host || !header.has_host) {
            let chain = if sender == Sender::Network { "{host}/".to_owned() } else { literal(source) + "@" };
            actions.push(Action::SetFrom(
                Field::Host,
                format!("{chain}{{from_host}}").parse().map_err(|it| call.origin.blame(it))?,
            ));
        }
        if switch("normalize-hostnames", false)? && !keeps_host {
            actions.push(Action::SetFrom(Field::Host, fixed("{host:lower}")));
        }
        actions.extend(call.has_flag("no-multi-line").then(one_line));
        actions.extend(
            call.has_flag("dont-store-legacy-msghdr").then(|| Action::Rewrite(Field::App, fixed("^"), String::new())),
        );
        actions.extend(call.text("host-override")?.map(|host| Action::Set(Field::Host, host.to_owned())));
        let prefix = call.text("log-prefix")?.map(|prefix| prefix.split(':').next().unwrap_or_default());
        actions.extend(call.text("program-override")?.or(prefix).map(|app| Action::Set(Field::App, app.to_owned())));
        let mut filters = Vec::from_iter(actions.into_iter().map(always));
        for tag in call.all("tags").into_iter().flat_map(|option| option.values) {
            filters.push(self.add_tag(&tag.text).map_err(|error| tag.origin.blame(error))?);
        }
        call.get("log-msg-size").map(|size| self.allow_size(size)).transpose()?;
        if let Some(option) =
            call.get("encoding").filter(|it| !it.text().is_ok_and(|name| ["utf-8", "utf8"].contains(&&*keyword(name))))
        {
            return Err(option.refuse("\"UTF-8\", since no text is converted"));
        }
        let facility =
            call.get("default-facility").map(|it| macros::facility(it.text()?).ok_or_else(|| it.refuse("a facility")));
        let severity = call.get("default-priority default-level default-severity");
        let zone = globals.get("recv-time-zone");
        Ok(InputOptions {
            facility: facility.transpose()?.or(call.has_flag("kernel").then_some(Facility::KERN)),
            severity: severity.map(|it| it.text()?.parse().map_err(|_| it.refuse("a severity"))).transpose()?,
            keep_hostname: (!keeps_host && !chains).then_some(false),
            keep_timestamp: (!switch("keep-timestamp", true)?).then_some(false),
            timezone: read(call.get("time-zone").or(zone), Named::text)?.map(str::to_owned),
            header_as_syslog_ng: Some(header),
            filters,
            ..InputOptions::default()
        })
    }

    pub fn header(&mut self, call: &Options<'a>, sender: Sender) -> Result<SyslogNgHeader> {
        let forms = [
            ("no-parse", HeaderForm::Absent),
            ("no-header", HeaderForm::OnlyPriority),
            ("syslog-protocol", HeaderForm::Rfc5424),
        ];
        let form = forms.map(|(flag, form)| call.has_flag(flag).then_some(form)).into_iter().flatten().next();
        let has_host = (call.has_flag("expect-hostname") || sender != Sender::Local) & !call.has_flag("no-hostname");
        let bad_host = self.globals.get("bad-hostname").filter(|_| has_host).map(|option| {
            posix_regex::compile(option.text()?, posix_regex::Syntax::Extended)
                .map_err(|it| option.token.origin.blame(it))
        });
        Ok(SyslogNgHeader {
            form: form.unwrap_or(if call.name == "syslog" { HeaderForm::Rfc5424 } else { HeaderForm::Bsd }),
            has_host,
            check_host: call.has_flag("check-hostname") | is_on(call.or(self.globals, "check-hostname"), false)?,
            bad_host: bad_host.transpose()?,
            peer: self.peer_name(call, sender)?,
        })
    }

    fn peer_name(&mut self, call: &Options<'a>, sender: Sender) -> Result<PeerName> {
        let (uses_dns, is_full) = (call.or(self.globals, "use-dns"), is_on(call.or(self.globals, "use-fqdn"), false)?);
        let only_file = read(uses_dns, Named::text)?.is_some_and(|mode| keyword(mode) == "persist-only");
        if sender != Sender::Network || !only_file && !is_on(uses_dns, true)? {
            return Ok(PeerName::Address);
        }
        let names = &mut self.translation.config.names;
        let own_file = (!only_file && Path::new(HOSTS_FILE).exists()).then_some(HOSTS_FILE);
        names.lookup |= !only_file;
        names.preload = names.preload.take().or(self.globals.text("dns-cache-hosts")?.or(own_file).map(Into::into));
        Ok(if is_full { PeerName::Full } else { PeerName::Short })
    }
}
