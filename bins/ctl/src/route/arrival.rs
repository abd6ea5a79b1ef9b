//! How the message in question arrives: its input, and the envelope that a reader would give it.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use nix::unistd::{Uid, User};
use ringlog_config::Dialect;
use ringlog_config::plan::{Input, Plan, Source};
use ringlog_syslog::{AuthLines, Credentials, Envelope};

#[derive(Args)]
pub struct Arrival {
    /// The message as a sender would send it, such as '<38>sshd[812]: Accepted publickey'
    message: OsString,
    /// The config [default: /etc/ringlogd/ringlogd.ron, or else the built-in one]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The config's language: ron, rsyslog, syslog-ng or sysklogd [default: by the file's name]
    #[arg(long, value_name = "NAME")]
    pub dialect: Option<Dialect>,
    /// The input that it arrives on [default: the first that fits the other options]
    #[arg(long, value_name = "NAME")]
    input: Option<String>,
    /// The sender's name or uid, on a Unix socket [default: yours]
    #[arg(long, value_name = "USER")]
    uid: Option<String>,
    /// The sender's gid, on a Unix socket [default: that user's]
    #[arg(long, value_name = "NUMBER")]
    gid: Option<u32>,
    /// The sender is a running setuid-root program, such as sudo, that this user started
    #[arg(long, conflicts_with_all = ["peer", "peer_name", "file"])]
    setuid: bool,
    /// The sender's address, on a network input [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["uid", "gid"])]
    peer: Option<IpAddr>,
    /// The name in the sender's TLS certificate, on a network input
    #[arg(long, value_name = "NAME", conflicts_with_all = ["uid", "gid"])]
    peer_name: Option<String>,
    /// The file that it is read from, on a Tail input
    #[arg(long, value_name = "PATH", conflicts_with_all = ["uid", "gid", "peer", "peer_name"])]
    file: Option<String>,
}

type Fits = fn(&Source) -> bool;

impl Arrival {
    pub fn input<'a>(&self, plan: &'a Plan) -> Result<&'a Input> {
        let wanted: Option<(&str, Fits)> = match self {
            Arrival { uid: Some(_), .. } | Arrival { gid: Some(_), .. } | Arrival { setuid: true, .. } => {
                Some(("a Unix socket", Source::has_credentials))
            }
            Arrival { peer: Some(_), .. } | Arrival { peer_name: Some(_), .. } => {
                Some(("on the network", Source::is_network))
            }
            Arrival { file: Some(_), .. } => Some(("a Tail", |source| matches!(source, Source::Tail(_)))),
            _ => None,
        };
        let names = || plan.inputs.iter().map(|input| &*input.name).collect::<Vec<_>>().join(", ");
        let candidates: Vec<&Input> = match &self.input {
            Some(name) => {
                vec![plan.input(name).with_context(|| format!("there is no input {name:?}; there are {}", names()))?]
            }
            None => plan.inputs.iter().collect(),
        };
        let found = candidates.into_iter().find(|input| wanted.is_none_or(|(_, fits)| fits(&input.source)));
        match (found, &self.input, wanted.map_or("", |(kind, _)| kind)) {
            (Some(input), ..) => Ok(input),
            (None, Some(name), kind) => bail!("these options are for an input that is {kind}, and {name} is not"),
            (None, None, kind) => bail!("these options are for an input that is {kind}, and this config has none"),
        }
    }

    /// What the reader passes on. It gives the kernel's own lines a tag, and one with no priority is a warning.
    pub fn bytes(&self, input: &Input) -> Vec<u8> {
        let whole = self.message.as_bytes();
        let (pri, text) = match whole {
            _ if !matches!(input.source, Source::Kernel(_)) => return whole.to_vec(),
            [b'<', b'0'..=b'7', b'>', ..] => whole.split_at(3),
            [b'<', b'0'..=b'9', ..] => return whole.to_vec(),
            _ => (&b"<4>"[..], whole),
        };
        [pri, b"kernel: ", text.strip_prefix(b"kernel: ").unwrap_or(text)].concat()
    }

    pub fn envelope<'a>(&'a self, plan: &'a Plan, input: &'a Input) -> Result<Envelope<'a>> {
        let sender = input.source.has_credentials().then(|| self.credentials(input)).transpose()?;
        let owner = plan.tenants.iter().find(|tenant| sender.is_some_and(|sender| tenant.has_uid(sender.uid)));
        Ok(Envelope {
            proven: sender.map_or(Ok(false), |sender| self.is_proven(plan, input, sender))?,
            input: &input.name,
            received: ringlog_sys::clock::now(),
            peer: input.source.is_network().then(|| self.peer.unwrap_or(Ipv4Addr::LOCALHOST.into())),
            sender,
            tenant: input.admission.tenant.as_ref().or(owner.map(|tenant| &tenant.name)).map_or("", |name| name),
            peer_name: self.peer_name.as_deref().unwrap_or(""),
            file: self.file.as_deref().unwrap_or(""),
        })
    }

    fn is_proven(&self, plan: &Plan, input: &Input, sender: Credentials) -> Result<bool> {
        let Some(proof) = &input.admission.proof else { return Ok(false) };
        let mut lines = AuthLines::new(&input.parse, &plan.settings.hostname, &proof.programs)?;
        let message = self.message.as_bytes();
        Ok(sender.uid == 0 || self.setuid && lines.is_auth(message) && lines.has_listed_tag(message))
    }

    fn credentials(&self, input: &Input) -> Result<Credentials> {
        let uid = match self.uid.as_deref().map(|user| (user, user.parse())) {
            // A stream's credentials have the effective uid.
            _ if self.setuid && !input.source.is_datagram() => Uid::from_raw(0),
            None => Uid::current(),
            Some((_, Ok(number))) => Uid::from_raw(number),
            Some((name, Err(_))) => User::from_name(name)?.with_context(|| format!("there is no user {name:?}"))?.uid,
        };
        let own_group = User::from_uid(uid).ok().flatten().map_or(uid.as_raw(), |user| user.gid.as_raw());
        Ok(Credentials { pid: std::process::id(), uid: uid.as_raw(), gid: self.gid.unwrap_or(own_group) })
    }
}
