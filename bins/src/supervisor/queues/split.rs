//! Who takes over a queue that an earlier config left. If its inputs or outputs have gone separate ways, it is split:
//! each part has a cursor of its own, and links to the same ring and segments.

use std::fs;
use std::io;

use ringlog_config::plan::{Feeds, Plan, ProcessId, Queue};
use ringlog_queue::QueueFiles;
use ringlog_sys::mapping::allocate;

use super::{About, QueueName, QueueStore, StoredQueue, create, make_dir, names_in};
use crate::protocol::Content;

/// So many removed outputs each get a part under their own name. More of them share one.
const MAX_KEPT_APART: usize = 8;

/// A process, and what it takes the queue as.
pub type Heir = (ProcessId, Content);

/// Accounts that go the same way.
struct Group {
    heir: Option<Heir>,
    accounts: Vec<String>,
}

pub fn content(queue: &Queue) -> Content {
    match &queue.feeds {
        Feeds::Parser => Content::Messages,
        Feeds::Files(_) => Content::FileRecords,
        Feeds::Output(name) => Content::Records(name.clone()),
    }
}

impl StoredQueue {
    /// None for a queue that nobody takes, or that must be split first.
    pub fn heir(&self, plan: &Plan) -> Option<Heir> {
        <[Group; 1]>::try_from(self.groups(plan)).ok().and_then(|[only]| only.heir)
    }

    fn groups(&self, plan: &Plan) -> Vec<Group> {
        let holds_messages = self.name.holds_messages();
        let mut candidates: Vec<&Queue> =
            plan.queues.iter().filter(|queue| holds_messages == (queue.feeds == Feeds::Parser)).collect();
        candidates.sort_by_cached_key(|queue| queue.target() != self.name.target);
        let heir = |queue: &&Queue| (queue.consumer.clone(), content(queue));
        let usual = candidates.first().filter(|queue| holds_messages || queue.target() == self.name.target).map(heir);
        let Some(about) = &self.about else { return vec![Group { heir: usual, accounts: Vec::new() }] };
        let (mut groups, mut orphans) = (Vec::<Group>::new(), Vec::new());
        for name in about.accounts().flatten().cloned() {
            let serves = |queue: &&&Queue| if holds_messages { &queue.inputs } else { queue.outputs() }.contains(&name);
            let Some(heir) = candidates.iter().find(serves).map(heir) else {
                orphans.push(name);
                continue;
            };
            match groups.iter_mut().find(|group| group.heir.as_ref() == Some(&heir)) {
                Some(group) => group.accounts.push(name),
                None => groups.push(Group { heir: Some(heir), accounts: vec![name] }),
            }
        }
        match groups.first_mut() {
            // Any worker can parse the messages of an input that is gone.
            Some(first) if holds_messages => first.accounts.append(&mut orphans),
            None if holds_messages => groups.push(Group { heir: usual, accounts: orphans }),
            _ if orphans.len() > MAX_KEPT_APART => groups.push(Group { heir: None, accounts: orphans }),
            _ => groups.extend(orphans.into_iter().map(|name| Group { heir: None, accounts: vec![name] })),
        }
        groups
    }
}

impl Group {
    fn target(&self, old: &QueueName) -> String {
        match (&self.heir, &self.accounts[..]) {
            (Some((_, Content::Records(output))), _) | (None, [output]) => format!("to.{output}"),
            (Some((process, _)), _) => process.to_string(),
            (None, _) => old.target.clone(),
        }
    }
}

impl QueueStore {
    /// Splits a queue if `plan` calls for it, and returns whether it did. Neither of its ends may be running.
    pub fn split(&mut self, name: &str, plan: &Plan) -> bool {
        let Some(stored) = self.get(name).filter(|stored| !stored.is_empty()) else { return false };
        let mut groups = stored.groups(plan);
        if matches!(&groups[..], [only] if only.heir.is_some() || only.target(&stored.name) == stored.name.target) {
            return false;
        }
        let balances = stored.balances();
        groups.retain(|group| {
            balances.iter().any(|(name, balance)| balance.waiting > 0 && group.accounts.contains(name))
        });
        let counts = stored.counts(&balances, false);
        let parts: Vec<_> = groups.into_iter().map(|group| (part_name(&stored.name, &group), group)).collect();
        let made: io::Result<Vec<_>> = parts.iter().map(|(part, group)| self.make_part(stored, part, group)).collect();
        let Ok(made) = made.inspect_err(|error| {
            tracing::error!(
                "queue {name} waits, since it cannot be shared out among the outputs of this config: {error}"
            );
            parts.iter().for_each(|(part, _)| self.remove_files(part));
        }) else {
            return false;
        };
        self.absorb(counts);
        self.queues.remove(name).into_iter().for_each(|old| self.remove_files(&old.name));
        self.queues.extend(made.into_iter().map(|part| (part.name.to_string(), part)));
        true
    }

    fn make_part(&self, whole: &StoredQueue, name: &QueueName, group: &Group) -> io::Result<StoredQueue> {
        let (queues, state_dir) = (&self.places.queues, &self.places.state_dir);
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
        if name.target != whole.name.target || group.heir.is_none() {
            files.renew_identity()?;
        }
        fs::hard_link(whole.name.part(queues, "ring"), name.part(queues, "ring"))?;
        let part = StoredQueue::load(&self.places, name.clone(), about)?;
        part.write_about(&self.places).map(|()| part)
    }
}

fn part_name(whole: &QueueName, group: &Group) -> QueueName {
    let shape = crc32fast::hash(format!("{} {}", whole.shape, group.accounts.join(" ")).as_bytes());
    QueueName { target: group.target(whole), shape: format!("{shape:08x}"), ..whole.clone() }
}
