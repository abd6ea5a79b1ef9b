//! The supervisor's copies of the files that an input's reader has open. A killed reader's successor inherits them,
//! and so finishes files that have been rotated away, which no glob would find again.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::resource::{Resource, getrlimit};
use ringlog_sys::channel::Channel;
use serde::{Deserialize, Serialize};

use crate::handover::{Passed, pairs};
use crate::tail::{KeptFile, MAX_OPENS};
use crate::{FileIdentity, wire};

#[derive(Default, Serialize, Deserialize)]
pub struct KeptFiles {
    /// Helpers send what they open into the second end. It waits there until the input's next request.
    inbox: Option<(Passed<Channel>, Passed<Channel>)>,
    #[serde(with = "pairs")]
    files: HashMap<FileIdentity, (KeptFile, Passed<OwnedFd>)>,
    count: u64,
}

impl KeptFiles {
    /// Takes in what helpers have opened.
    pub fn collect(&mut self) -> io::Result<()> {
        let inbox =
            self.inbox.take().map_or_else(|| Channel::pair().map(|(one, other)| (Passed(one), Passed(other))), Ok)?;
        let (ours, _) = self.inbox.insert(inbox);
        // Half of the descriptors stay free for the supervisor's own work, or an eighth if connections have the rest.
        let limit = getrlimit(Resource::RLIMIT_NOFILE)?.0;
        let highest = (limit / 2 + ringlog_sys::unshared::count()).min(limit - limit / 8);
        // A copy that is lost here matters only if its reader is killed while the file is rotated away and unfinished.
        while let Ok(Some((opened, files))) = wire::receive::<Vec<KeptFile>>(ours, MAX_OPENS + 1) {
            for (kept, file) in opened.into_iter().zip(files).filter(|(_, file)| (file.as_raw_fd() as u64) < highest) {
                self.count += 1;
                self.files.insert(kept.identity, (KeptFile { number: self.count, ..kept }, Passed(file)));
            }
        }
        Ok(())
    }

    /// The end for the next helper.
    pub fn inbox(&self) -> Option<&Channel> {
        self.inbox.as_ref().map(|(_, theirs)| &theirs.0)
    }

    /// The first few of those opened after the file with this number.
    pub fn after(&self, number: u64) -> Vec<&(KeptFile, Passed<OwnedFd>)> {
        let mut later: Vec<_> = self.files.values().filter(|(kept, _)| kept.number > number).collect();
        later.sort_unstable_by_key(|(kept, _)| kept.number);
        later.truncate(MAX_OPENS);
        later
    }

    pub fn release(&mut self, identity: &FileIdentity) {
        self.files.remove(identity);
    }
}
