//! Who takes over a queue that an earlier config left, and into which parts it must be split for that.

use ringlog_plan::{Feeds, Plan, ProcessId, Queue};
use ringlog_queue::store::{Part, QueueName, StoredQueue};

use crate::Content;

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

/// None for a queue that nobody takes, or that must be split first.
pub fn heir(stored: &StoredQueue, plan: &Plan) -> Option<Heir> {
    <[Group; 1]>::try_from(groups(stored, plan)).ok().and_then(|[only]| only.heir)
}

/// None for a queue that can stay whole.
pub fn parts(stored: &StoredQueue, plan: &Plan) -> Option<Vec<Part>> {
    let part = |group: Group| Part {
        target: group.target(&stored.name),
        is_taken: group.heir.is_some(),
        accounts: group.accounts,
    };
    let parts = Vec::from_iter(groups(stored, plan).into_iter().map(part));
    (!matches!(&parts[..], [only] if only.is_taken || only.target == stored.name.target)).then_some(parts)
}

fn groups(stored: &StoredQueue, plan: &Plan) -> Vec<Group> {
    let holds_messages = stored.name.holds_messages();
    let mut candidates: Vec<&Queue> =
        plan.queues.iter().filter(|queue| holds_messages == (queue.feeds == Feeds::Parser)).collect();
    candidates.sort_by_cached_key(|queue| queue.target() != stored.name.target);
    let heir = |queue: &&Queue| (queue.consumer.clone(), content(queue));
    let usual = candidates.first().filter(|queue| holds_messages || queue.target() == stored.name.target).map(heir);
    let Some(about) = &stored.about else { return vec![Group { heir: usual, accounts: Vec::new() }] };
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

impl Group {
    fn target(&self, old: &QueueName) -> String {
        match (&self.heir, &self.accounts[..]) {
            (Some((_, Content::Records(output))), _) | (None, [output]) => format!("to.{output}"),
            (Some((process, _)), _) => process.to_string(),
            (None, _) => old.target.clone(),
        }
    }
}
