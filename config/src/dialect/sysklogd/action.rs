//! A rule's action and options, as an output.

use std::net::IpAddr;
use std::path::Path;

use ringlog_syslog::Format;

use super::lines::Rule;
use super::{Flags, Rotation};
use crate::dialect::{Translation, addresses};
use crate::error::{Error, Result, suggest};
use crate::written::{Destination, Fifo, File, Mode, Notify, Output, Relay, Rotate, Size};

const DEFAULT_COMPRESSED_FILES: u32 = 5;
const MIN_ROTATION_BYTES: u64 = 1024;
const ACTION_HINT: &str = "write /path/to/file, |/path/to/fifo, @host, user names or *";
const BODY: &str = "{tag}{spaced_msg:sp_if_no_1st_sp}{spaced_msg}";
const RFC5424_WITHOUT_PRI: &str = "{time:micros} {host} {app:nil} {pid:nil} {msgid:nil} {sd:nil} {msg}";

#[derive(Clone, Copy, Default)]
enum Standard {
    /// In a file the same as RFC 3164; on the network it has neither time nor host.
    #[default]
    Bsd,
    Rfc3164,
    Rfc5424,
}

#[derive(Default)]
struct Options {
    standard: Standard,
    writes_pri: bool,
    rotation: Rotation,
    interface: Option<String>,
    ttl: Option<u32>,
}

/// None for `/dev/null`.
pub(super) fn output(rule: &Rule, flags: &Flags, translation: &mut Translation) -> Result<Option<Output>> {
    let options = options(&rule.options)?;
    let Some(mut to) = destination(&rule.action, options.rotation.or(flags.rotation), flags)? else { return Ok(None) };
    let format = format(&options, &to)?;
    match &mut to {
        Destination::Udp(relay) if relay.address.as_deref().is_some_and(may_be_group) => {
            (relay.multicast_interface, relay.multicast_ttl) = (options.interface, options.ttl)
        }
        _ if options.interface.is_some() || options.ttl.is_some() => {
            translation.note(&rule.origin, "`iface` and `ttl` have no effect, since this is no multicast group")
        }
        _ => {}
    }
    Ok(Some(Output { format, ..rule.guard.clone().output(to) }))
}

fn may_be_group(address: &str) -> bool {
    addresses::split(address).0.trim_matches(['[', ']']).parse().ok().is_none_or(|ip: IpAddr| ip.is_multicast())
}

fn options(text: &str) -> Result<Options> {
    let mut options = Options::default();
    for option in text.split([',', ';']).map(str::trim).filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        match name.trim().to_ascii_lowercase().as_str() {
            "rfc3164" => options.standard = Standard::Rfc3164,
            "rfc5424" => options.standard = Standard::Rfc5424,
            "pri" => options.writes_pri = true,
            "rotate" => options.rotation = value.trim().parse().map_err(|why: String| Error::from_sentence(&why))?,
            "iface" => options.interface = Some(value.trim().to_owned()),
            "ttl" => {
                let ttl = value.trim().parse().ok().filter(|ttl| (1..=255).contains(ttl));
                let error = || Error::new(format!("`ttl` cannot be {value:?}")).hint("use 1 to 255");
                options.ttl = Some(ttl.ok_or_else(error)?);
            }
            _ => {
                let error = Error::new(format!("unknown option `{name}`"));
                return Err(error.hint(suggest(name, ["RFC3164", "RFC5424", "pri", "rotate", "iface", "ttl"])));
            }
        }
    }
    Ok(options)
}

fn destination(action: &str, rotation: Rotation, flags: &Flags) -> Result<Option<Destination>> {
    let unsynced = action.strip_prefix('-');
    let action = unsynced.unwrap_or(action);
    let is_user = |name: &str| name.chars().all(|letter| letter.is_alphanumeric() || "_-.$".contains(letter));
    let users = || action.split(',').map(str::trim).filter(|name| !name.is_empty());
    Ok(Some(match action.split_at_checked(1).unwrap_or_default() {
        ("/", _) => {
            let rotate = rotate(rotation);
            let file =
                File { mode: Some(Mode(0o644)), sync: unsynced.is_none(), rotate, ..File::literal(Path::new(action)) };
            return Ok(addresses::file_or_terminal(file));
        }
        ("|", path) if path.trim().starts_with('/') => {
            Destination::Fifo(Fifo { path: path.trim().into(), ..Fifo::default() })
        }
        ("|", _) => {
            let hint = "give the full path of a FIFO that the program reads; or, in RON, use a Program output";
            return Err(Error::new("here `|` names a FIFO, and cannot start a command as in FreeBSD").hint(hint));
        }
        ("@", address) => match address.strip_prefix('@') {
            Some(address) => Destination::Tcp(Relay::to(addresses::complete(address))),
            None => Destination::Udp(Relay {
                max_datagram: flags.udp_size,
                ignore_refusals: true,
                ..Relay::to(addresses::complete(address))
            }),
        },
        ("*", "") => Destination::Notify(Notify::default()),
        _ if users().next().is_some() && users().all(is_user) => {
            Destination::Notify(Notify { users: Some(users().map(str::to_owned).collect()) })
        }
        _ if action.is_empty() => return Err(Error::new("this rule has no action").hint(ACTION_HINT)),
        _ => return Err(Error::new(format!("{action:?} is not an action")).hint(ACTION_HINT)),
    }))
}

/// sysklogd rotates a file that is larger than the size, and keeps `NAME.0` beside its count of compressed files.
fn rotate(rotation: Rotation) -> Option<Rotate> {
    let Size(bytes) = rotation.size.filter(|&size| size != Size(0))?;
    let keep = rotation.count.unwrap_or(DEFAULT_COMPRESSED_FILES).saturating_add(1);
    let size = Size(bytes.saturating_add(1).max(MIN_ROTATION_BYTES));
    Some(Rotate { compress: true, ..Rotate::numbered(size, keep) })
}

fn format(options: &Options, to: &Destination) -> Result<Option<Format>> {
    let is_relay = matches!(to, Destination::Udp(_) | Destination::Tcp(_));
    Ok(Some(match (options.standard, is_relay || options.writes_pri) {
        _ if matches!(to, Destination::Notify(_)) => return Ok(None),
        (Standard::Rfc5424, true) => Format::Rfc5424,
        (Standard::Rfc5424, false) => Format::Template(RFC5424_WITHOUT_PRI.parse()?),
        (Standard::Rfc3164, _) if is_relay => Format::Rfc3164,
        (Standard::Bsd, _) if is_relay => Format::Template(format!("<{{pri}}>{BODY}").parse()?),
        (_, true) => Format::Template(format!("<{{pri}}> {{time:rfc3164}} {{host}} {BODY}").parse()?),
        (_, false) => Format::Traditional,
    }))
}
