//! sysklogd's `syslog.conf`, as of version 2.7.
//!
//! `lines` reads the files into rules and settings, and this module joins those with the command line, which wins.

mod action;
mod blocks;
pub(super) mod lines;
mod notify;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use lines::{Lines, Program, Rule};
use ringlog_plan::{Dialect, SignalAction};
use ringlog_syslog::{Action, Condition, Field, Filter};

use super::{Translation, addresses};
use crate::config_file::{ConfigFile, Opener};
use crate::error::Result;
use crate::written::{Destination, File, Input, Interval, KernelInput, Size, UdpInput, UnixInput};

const DEFAULT_MARK_MINUTES: u32 = 20;
const PORT_NOT_OPENED: &str = "UDP port 514 is not opened, though sysklogd without -s would; add `listen :514` \
    to open it, or `secure_mode 1` to silence this note";

/// The flags that bear on the config.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    /// 1 does not listen on the network, and 2 does not forward either.
    pub secure_mode: Option<u8>,
    pub listen: Vec<String>,
    /// Address ranges.
    pub allow: Vec<String>,
    /// In place of `/dev/log`.
    pub sockets: Vec<PathBuf>,
    pub rotation: Rotation,
    pub mark_minutes: Option<u32>,
    pub udp_size: Option<Size>,
    pub no_kernel: bool,
    pub keep_kernel_time: bool,
    /// A local message keeps the host that it names.
    pub keep_hostname: bool,
}

/// `SIZE:COUNT`, `SIZE` or `:COUNT`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rotation {
    pub size: Option<Size>,
    pub count: Option<u32>,
}

impl Rotation {
    /// To sysklogd, a zero here is no value.
    fn or(self, other: Rotation) -> Rotation {
        let (size, count) = (self.size.filter(|&size| size != Size(0)), self.count.filter(|&count| count > 0));
        Rotation { size: size.or(other.size), count: count.or(other.count) }
    }
}

impl FromStr for Rotation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (size, count) = text.split_once(':').unwrap_or((text, ""));
        let bad_count = |_| format!("{count:?} is not a number of files; write SIZE:COUNT, such as 10M:5");
        Ok(Rotation {
            size: (!size.is_empty()).then(|| decimal_size(size)).transpose()?,
            count: (!count.is_empty()).then(|| count.parse().map_err(bad_count)).transpose()?,
        })
    }
}

/// To sysklogd, `k`, `M` and `G` are powers of ten.
fn decimal_size(text: &str) -> Result<Size, String> {
    format!("{text}B").parse().or_else(|_| text.parse())
}

/// Reads a config for a daemon that was started with sysklogd's flags.
pub fn read(path: &Path, flags: &Flags) -> Result<Translation> {
    read_with(&Opener::default(), path, flags)?.whole()
}

/// Likewise, in the manner of [`Opener::read`].
pub fn read_with(opener: &Opener, path: &Path, flags: &Flags) -> Result<Translation> {
    let source = ConfigFile::read(path, opener)?;
    Translation::build(Dialect::Sysklogd, opener, |into| translate(&source, Some(flags), into))
}

pub(crate) fn translate(source: &ConfigFile, given: Option<&Flags>, translation: &mut Translation) -> Result<()> {
    let lines = Lines::read(source, Program::Sysklogd, translation)?;
    let flags = given.cloned().unwrap_or_default();
    let flags = Flags {
        secure_mode: flags.secure_mode.or(lines.secure_mode),
        rotation: flags.rotation.or(lines.rotation),
        udp_size: flags.udp_size.or(lines.udp_size),
        ..flags
    };
    let minutes = u64::from(flags.mark_minutes.unwrap_or(DEFAULT_MARK_MINUTES));
    translation.config.mark_interval = (minutes > 0).then(|| Interval::seconds(minutes * 60));
    translation.config.signals.usr2 = Some(SignalAction::Rotate);
    add_local_inputs(translation, &flags)?;
    add_udp_inputs(translation, &lines, &flags, given.is_some(), &source.path)?;
    translation.config.filters.push(strip_parentheses()?);
    notify::add_outputs(translation, &lines.notify)?;
    for rule in &lines.rules {
        let added = add_rule(translation, rule, &flags, !lines.notify.is_empty());
        translation.recover(added)?;
    }
    Ok(())
}

/// systemd and elogind put the names of some of their processes in parentheses, as in `(sd-pam)`.
fn strip_parentheses() -> Result<Filter> {
    let when = [Condition::Prefix(Field::App, "(".to_owned()), Condition::Equals(Field::Version, "0".to_owned())];
    let then = Action::Rewrite(Field::App, r"^\(([^)]+)\)$".parse()?, "$1".to_owned());
    Ok(Filter { when: Some(Condition::All(when.into())), then })
}

fn add_local_inputs(translation: &mut Translation, flags: &Flags) -> Result<()> {
    let default = flags.sockets.is_empty().then(|| PathBuf::from("/dev/log"));
    for path in flags.sockets.iter().cloned().chain(default) {
        let mut local = UnixInput { path, ..UnixInput::default() };
        local.options.keep_hostname = flags.keep_hostname.then_some(true);
        translation.add_input(Input::Unix(local), None)?;
    }
    if !flags.no_kernel {
        let mut kernel = KernelInput::default();
        kernel.options.keep_timestamp = flags.keep_kernel_time.then_some(true);
        translation.add_input(Input::Kernel(kernel), None)?;
    }
    Ok(())
}

/// sysklogd opens port 514 unless it is told not to, and that is mostly done with a flag. So where the flags are
/// not known, only the config can ask for it.
fn add_udp_inputs(into: &mut Translation, lines: &Lines, flags: &Flags, knows_flags: bool, path: &Path) -> Result<()> {
    let mut listed = Vec::from_iter(flags.listen.iter().map(|address| (address.as_str(), None)));
    let from_lines = lines.listen.iter().filter(|(address, _)| !flags.listen.contains(address));
    listed.extend(from_lines.map(|(address, origin)| (address.as_str(), Some(origin))));
    let mut note = |text| into.note(&path.display(), text);
    match (flags.secure_mode, listed.is_empty()) {
        (Some(1..), true) | (None | Some(0), false) => {}
        (Some(1..), false) => {
            note("secure mode is on, so the addresses to listen on are not opened");
            listed.clear();
        }
        (None, true) if !knows_flags => note(PORT_NOT_OPENED),
        (None | Some(0), true) => {
            note("listening on UDP port 514 of every address, as sysklogd does; -s or `secure_mode 1` closes it");
            listed.push(("*", None));
        }
    }
    for (address, origin) in listed {
        for listen in to_listen_on(address, &mut |text| into.note(&path.display(), text)) {
            into.add_input(Input::Udp(UdpInput { listen, allow: flags.allow.clone(), ..UdpInput::default() }), origin)?;
        }
    }
    Ok(())
}

/// From `ADDRESS[:PORT][%INTERFACE]`. The interface counts only for a multicast group.
fn to_listen_on(text: &str, note: &mut dyn FnMut(String)) -> Vec<String> {
    let (address, interface) = match text.rsplit_once('%') {
        Some((address, interface)) if !interface.contains(']') => (address, Some(interface)),
        _ => (text, None),
    };
    let (host, port) = addresses::split(address);
    match (interface, host.trim_matches(['[', ']']).parse::<IpAddr>()) {
        (Some(interface), Ok(group)) if group.is_multicast() => {
            return vec![addresses::join(&format!("{group}%{interface}"), port)];
        }
        (Some(_), _) => note(format!("in {text}, the interface has no effect, since that is no multicast group")),
        (None, _) => {}
    }
    addresses::to_listen_on(host, port)
}

fn add_rule(translation: &mut Translation, rule: &Rule, flags: &Flags, has_notifiers: bool) -> Result<()> {
    let output = action::output(rule, flags, translation).map_err(|error| rule.origin.blame(error))?;
    let Some(mut output) = output else { return Ok(()) };
    if let Destination::File(File { rotate: Some(rotate), .. }) = &mut output.to {
        rotate.announce = has_notifiers;
    }
    if flags.secure_mode >= Some(2) && matches!(output.to, Destination::Udp(_) | Destination::Tcp(_)) {
        translation.note(&rule.origin, "secure mode 2 is on, so nothing is forwarded");
    } else if output.select.is_empty() {
        translation.note(&rule.origin, "this selector matches no message");
    } else {
        translation.add_output(output, None, &rule.origin.rule_text(), Some(&rule.origin))?;
    }
    Ok(())
}
