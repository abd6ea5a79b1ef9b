//! The paths and ports that a process can reach. Descriptors that it is given are not affected.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, LandlockStatus, NetPort, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};

const NEWEST: ABI = ABI::V10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathAccess {
    Read,
    /// Read, and create and remove plain files.
    Spool,
    /// Likewise for directories too.
    Tree,
    /// Connect to the Unix sockets there.
    Connect,
}

/// The remote ports of one protocol.
#[derive(Clone, Debug, PartialEq)]
pub enum Ports {
    Only(BTreeSet<u16>),
    Any,
}

pub struct Reach {
    /// Open directories or files, and what may be done at or below each.
    pub paths: Vec<(OwnedFd, PathAccess)>,
    pub tcp: Ports,
    pub udp: Ports,
}

/// What this kernel enforces.
#[derive(Clone, Copy, Debug, Default)]
pub struct Landlocked {
    pub paths: bool,
    pub tcp: bool,
    pub unix: bool,
    pub udp: bool,
}

impl Ports {
    pub fn add(&mut self, port: u16) {
        if let Ports::Only(ports) = self {
            ports.insert(port);
        }
    }

    fn rules(&self, access: AccessNet) -> impl Iterator<Item = NetPort> {
        let listed = if let Ports::Only(ports) = self { Some(ports) } else { None };
        listed.into_iter().flatten().map(move |&port| NetPort::new(port, access))
    }
}

impl Reach {
    /// Puts everything else out of this thread's reach, as far as the kernel can.
    pub fn enforce(self) -> io::Result<Landlocked> {
        let abi = self.restrict().map_err(io::Error::other)?;
        Ok(Landlocked { paths: abi >= ABI::V1, tcp: abi >= ABI::V4, unix: abi >= ABI::V9, udp: abi >= ABI::V10 })
    }

    fn restrict(self) -> Result<ABI, RulesetError> {
        let mut handled = AccessNet::from_all(NEWEST);
        for (ports, access) in [(&self.tcp, AccessNet::ConnectTcp), (&self.udp, AccessNet::ConnectSendUdp)] {
            handled.set(access, *ports != Ports::Any);
        }
        let paths = self.paths.into_iter().map(|(path, access)| PathBeneath::new(path, rights(access)));
        let ports = self.tcp.rules(AccessNet::ConnectTcp).chain(self.udp.rules(AccessNet::ConnectSendUdp));
        let status = Ruleset::default()
            .handle_access(AccessFs::from_all(NEWEST))?
            .handle_access(handled)?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            .add_rules(paths.map(Ok::<_, RulesetError>))?
            .add_rules(ports.map(Ok::<_, RulesetError>))?
            // Port 0 is whichever the kernel picks for a socket that sends.
            .add_rule(NetPort::new(0, AccessNet::BindUdp))?
            .restrict_self()?;
        Ok(match status.landlock {
            LandlockStatus::Available { effective_abi, .. } if status.ruleset != RulesetStatus::NotEnforced => {
                effective_abi
            }
            _ => ABI::Unsupported,
        })
    }
}

fn rights(access: PathAccess) -> BitFlags<AccessFs> {
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    match access {
        PathAccess::Read => read,
        PathAccess::Spool => read | AccessFs::WriteFile | AccessFs::MakeReg | AccessFs::RemoveFile,
        PathAccess::Tree => rights(PathAccess::Spool) | AccessFs::MakeDir | AccessFs::RemoveDir,
        PathAccess::Connect => AccessFs::ResolveUnix.into(),
    }
}
