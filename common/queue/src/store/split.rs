//! Splitting a queue whose inputs or outputs have gone separate ways. Each part has a cursor of its own, and links to
//! the same ring and segments.

use std::{fs, io};

use ringlog_sys::mapping::allocate;

use super::{About, QueueName, QueueStore, StoredQueue, create, make_dir, names_in};
use crate::QueueFiles;

pub struct Part {
    pub target: String,
    pub accounts: Vec<String>,
    /// Some process of the config takes it.
    pub is_taken: bool,
}

impl QueueStore {
    /// Returns whether it split the queue. Neither of its ends may be running.
    pub fn split(&mut self, name: &str, mut groups: Vec<Part>) -> bool {
        let Some(stored) = self.get(name).filter(|stored| !stored.is_empty()) else { return false };
        let balances = stored.balances();
        groups.retain(|group| {
            balances.iter().any(|(name, balance)| balance.waiting > 0 && group.accounts.contains(name))
        });
        let counts = stored.counts(&balances, false);
        let parts: Vec<_> = groups.into_iter().map(|group| (part_name(&stored.name, &group), group)).collect();
        let made: io::Result<Vec<_>> = parts.iter().map(|(part, group)| self.make_part(stored, part, group)).collect();
        if let Err(why) = &made {
            tracing::error!(
                "queue {name} waits, since it cannot be shared out among the outputs of this config: {why}"
            );
            parts.iter().for_each(|(part, _)| self.remove_files(part));
            return false;
        }
        self.absorb(counts);
        self.queues.remove(name).into_iter().for_each(|old| self.remove_files(&old.name));
        self.queues.extend(made.into_iter().flatten().map(|part| (part.name.to_string(), part)));
        true
    }

    fn make_part(&self, whole: &StoredQueue, name: &QueueName, group: &Part) -> io::Result<StoredQueue> {
        let (queues, state_dir) = (&self.dirs.queues, &self.dirs.state_dir);
        // A kill may have left one half made.
        self.remove_files(name);
        let (old_spool, new_spool) = (whole.name.spool_path(state_dir), name.spool_path(state_dir));
        let about = whole.about.clone().map(|about| About { only: Some(group.accounts.clone()), ..about });
        for segment in names_in(&old_spool)?.iter().filter(|name| name.ends_with(".spool")) {
            make_dir(&new_spool, 0o777)?;
            fs::hard_link(old_spool.join(segment), new_spool.join(segment))?;
        }
        let files = QueueFiles { ring: whole.files.ring.try_clone()?, cursor: create(&name.part(queues, "cursor"))? };
        allocate(&files.cursor, whole.shape.cursor_size())?;
        super::copy_start(&whole.files.cursor, &files.cursor, whole.shape.cursor_size())?;
        // What a journal or a later queue says it has of the whole is true only of the part that goes on in its place.
        if name.target != whole.name.target || !group.is_taken {
            files.renew_identity()?;
        }
        fs::hard_link(whole.name.part(queues, "ring"), name.part(queues, "ring"))?;
        let part = StoredQueue::load(&self.dirs, name.clone(), about)?;
        part.write_about(&self.dirs).map(|()| part)
    }
}

fn part_name(whole: &QueueName, group: &Part) -> QueueName {
    let shape = crc32fast::hash(format!("{} {}", whole.shape, group.accounts.join(" ")).as_bytes());
    QueueName { target: group.target.clone(), shape: format!("{shape:08x}"), ..whole.clone() }
}
