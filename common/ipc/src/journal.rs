//! One run of `journalctl`, which a reader asks for and the launcher starts.

use ringlog_plan::{Account, JournalSource, Source};
use ringlog_syslog::journal::Cursor;
use serde::{Deserialize, Serialize};

use crate::Assignment;
use crate::helper::ToLauncher;

/// Where it starts. A reader gives only numbers, so it can choose none of the program's options.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Seek {
    Oldest,
    Newest,
    /// Microseconds since the epoch.
    Time(u64),
    At(Cursor),
    /// The only one that does not end with the journal. Newer releases of journalctl follow only this boot
    /// unless they are told otherwise, which older ones refuse.
    Follow {
        at: Cursor,
        names_all_boots: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Journalctl {
    pub source: JournalSource,
    /// That of the reader.
    pub user: Option<Account>,
    pub seek: Seek,
}

impl Assignment {
    /// The launcher's order for one of this process's inputs.
    pub fn journalctl(&self, input: &str, seek: Seek) -> std::io::Result<ToLauncher> {
        let Some(Source::Journal(source)) = self.input(input).map(|input| &input.source) else {
            return Err(crate::helper::not_assigned());
        };
        Ok(ToLauncher::Journalctl(Journalctl { source: source.clone(), user: self.process.user.clone(), seek }))
    }
}
