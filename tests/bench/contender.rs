//! The daemons that are measured, and one of them running.

use std::fmt;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use tempfile::TempDir;

use crate::harness::{Daemon, Peer, Process, Scratch, procfs};

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Ringlogd,
    /// Which count is faster depends on the job, so both are measured.
    Rsyslog {
        threads: u32,
    },
    SyslogNg,
}

impl Contender {
    pub const ALL: [Self; 4] =
        [Self::Ringlogd, Self::Rsyslog { threads: 1 }, Self::Rsyslog { threads: 2 }, Self::SyslogNg];

    pub fn peer(self) -> Option<Peer> {
        match self {
            Self::Ringlogd => None,
            Self::Rsyslog { .. } => Some(Peer::Rsyslog),
            Self::SyslogNg => Some(Peer::SyslogNg),
        }
    }

    /// `config` is in its own language. A peer may not be listening yet when this returns.
    pub fn start(self, scratch: Scratch, config: &str) -> Running {
        let Some(peer) = self.peer() else {
            // In memory, as /run is.
            let run = tempfile::Builder::new().prefix("ringlogd-bench-").tempdir_in("/dev/shm").unwrap();
            let mut daemon = Daemon::prepare_in(scratch, config);
            daemon.run_dir = run.path().to_owned();
            daemon.launch();
            return Running::Ringlogd { daemon: Box::new(daemon), run };
        };
        Running::Peer { process: peer.start(&scratch, config), scratch }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Rsyslog { threads: threads @ 2.. } => write!(f, "rsyslog, {threads} threads"),
            _ => f.write_str(self.peer().map_or("ringlogd", Peer::name)),
        }
    }
}

/// Has every method of its [`Scratch`].
pub enum Running {
    Ringlogd { daemon: Box<Daemon>, run: TempDir },
    Peer { process: Process, scratch: Scratch },
}

impl Deref for Running {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        match self {
            Self::Ringlogd { daemon, .. } => daemon,
            Self::Peer { scratch, .. } => scratch,
        }
    }
}

impl Running {
    pub fn ringlogd(&self) -> Option<&Daemon> {
        match self {
            Self::Ringlogd { daemon, .. } => Some(daemon),
            Self::Peer { .. } => None,
        }
    }

    /// Stops it cleanly, and leaves its files.
    pub fn stop(&mut self) {
        match self {
            Self::Ringlogd { daemon, .. } => daemon.stop(),
            Self::Peer { process, .. } => assert!(process.terminate().success()),
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        procfs::tree(match self {
            Self::Ringlogd { daemon, .. } => daemon.pid(),
            Self::Peer { process, .. } => process.pid(),
        })
    }

    pub fn cpu_time(&self) -> Duration {
        self.pids().into_iter().map(procfs::cpu_time).sum()
    }

    /// The proportional set size of all its processes, with all the blocks of rings counted, touched or not.
    /// Without root, the share of ringlogd's children cannot be read, and the answer is NaN.
    pub fn megabytes(&self) -> f64 {
        self.megabytes_with(&["Pss_Anon", "Pss_File"])
    }

    /// Likewise, without the pages of programs and libraries that the kernel could read again from their files.
    pub fn private_megabytes(&self) -> f64 {
        self.megabytes_with(&["Pss_Anon"])
    }

    fn megabytes_with(&self, kinds: &[&'static str]) -> f64 {
        let pids = self.pids();
        if pids.iter().any(|&pid| procfs::memory(pid, "Rss") == 0 && procfs::is_alive(pid)) {
            return f64::NAN;
        }
        let total = |kind| pids.iter().map(|&pid| procfs::memory(pid, kind)).sum::<u64>();
        let run_files = match self {
            Self::Ringlogd { run, .. } => self.files_in(run.path().to_str().unwrap()),
            Self::Peer { .. } => Vec::new(),
        };
        let rings: u64 = run_files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum();
        (kinds.iter().copied().map(total).sum::<u64>() + total("Pss_Shmem").max(rings)) as f64 / f64::from(1 << 20)
    }
}
