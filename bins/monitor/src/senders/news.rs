//! The messages about hosts that are new, silent or back. Where there are many, a message names several.

use ringlog_child::Link;
use ringlog_ipc::FromChild;
use ringlog_ipc::diagnostics::Severity;
use ringlog_ipc::senders::HostState;
use ringlog_plan::{Interval, SenderSettings};

use super::indexes::News;
use super::table::Table;

/// Of each kind, in a round. All together stay below what the supervisor lets a child log. The rest wait.
const MAX_MESSAGES: usize = 5;
/// A list ends once it is this long.
const LIST_BYTES: usize = 1500;

/// Returns whether there were any.
pub fn announce(link: &Link, table: &mut Table, settings: &SenderSettings) -> bool {
    let silent = format!("silent for {}", Interval(settings.silent_after.unwrap_or_default()));
    let kinds = [
        (News::New, Severity::INFO, "new", HostState::Known),
        (News::Back, Severity::NOTICE, "back", HostState::Known),
        (News::Silent, Severity::WARNING, &silent, HostState::Silent),
    ];
    let mut has_spoken = false;
    for (news, severity, what, state) in kinds {
        let list_bytes = table.with_news(news).nth(MAX_MESSAGES).map_or(0, |_| LIST_BYTES);
        let (mut lists, mut named) = (Vec::<String>::new(), Vec::new());
        for (slot, host) in table.with_news(news) {
            let is_last = lists.len() == MAX_MESSAGES;
            match lists.last_mut() {
                Some(list) if list.len() < list_bytes => *list += &format!(", {host}"),
                _ if is_last => break,
                _ => lists.push(host.to_string()),
            }
            named.push(slot);
        }
        has_spoken |= !named.is_empty();
        named.into_iter().for_each(|slot| _ = table.change(slot, |it| (it.news, it.host.state) = (None, state)));
        // Unlike `tracing`, this waits for room.
        lists.into_iter().for_each(|list| link.report(&FromChild::Log(severity, format!("sender {what}: {list}"))));
    }
    has_spoken
}
