//! Settles a pool's process count, queue size and user. The largest number wins, and `--check` says whose it was.

use super::{Planner, Wish};
use crate::plan::{Account, Role, SizeNote};
use crate::plan::{DEFAULT_RING_BYTES, NETWORK_RING_BYTES};
use crate::written::Size;

const BUILT_IN: &str = "the built-in default";
const PAGE_BYTES: u64 = 4096;
/// A frame is a full batch, one more message of the largest size, and their headers. A ring holds two.
const BATCH_BYTES: u64 = 64 << 10;
const HEADER_BYTES: u64 = 16 << 10;

/// A number, and who asked for it.
#[derive(Clone)]
pub(super) struct Choice {
    value: u32,
    origin: String,
}

pub(super) struct PoolSize {
    pub processes: usize,
    /// None where nobody gave a number.
    pub ring: Option<Choice>,
    pub user: Option<Account>,
}

/// An input or output in a pool.
pub(super) struct Member<'a> {
    /// `input` or `output`.
    pub kind: &'static str,
    pub name: String,
    /// The pool that it would be in, were pools not merged into one.
    pub home: String,
    pub wish: &'a Wish,
}

/// The first of the largest.
pub(super) fn largest(choices: impl IntoIterator<Item = Choice>) -> Option<Choice> {
    choices.into_iter().reduce(|best, next| if next.value > best.value { next } else { best })
}

impl Planner<'_> {
    pub(super) fn size_pool(&mut self, role: Role, pool: &str, members: &[Member]) -> PoolSize {
        let wishes = self.wishes;
        let mut askers = vec![("defaults".to_owned(), &wishes.defaults)];
        for name in std::iter::once(pool).chain(members.iter().map(|member| member.home.as_str())) {
            let Some(entry) = wishes.entry(role, name) else { continue };
            if self.used_entries.insert((role, name.to_owned())) {
                askers.push((format!("the pool table's {name:?}"), entry));
                if name != pool && entry.user.is_some() {
                    let warning =
                        format!("the {} pool {name:?} is merged into {pool:?}, and loses its `user`", role.name());
                    self.plan.warnings.push(warning);
                }
            }
        }
        askers.extend(members.iter().map(|member| (format!("{} {:?}", member.kind, member.name), member.wish)));
        let pick = |value: fn(&Wish) -> Option<u32>| {
            largest(
                askers.iter().filter_map(|(origin, wish)| Some(Choice { value: value(wish)?, origin: origin.clone() })),
            )
        };
        let (key, count) = match role {
            Role::Reader => ("readers", pick(|wish| wish.readers)),
            Role::Notify => ("workers", None),
            _ => ("workers", pick(|wish| wish.workers)),
        };
        let count = match wishes.single_process {
            true => Choice { value: 1, origin: "single_process".to_owned() },
            false => count.unwrap_or_else(|| built_in(1)),
        };
        self.note(format!("{} pool {pool}", role.name()), format!("{key}: {}", count.value), count.origin);
        let own_user = wishes.entry(role, pool).and_then(|entry| entry.user.clone());
        PoolSize {
            processes: count.value as usize,
            ring: pick(|wish| wish.ring_bytes),
            user: own_user.or_else(|| self.plan.settings.user.clone()),
        }
    }

    /// The bytes of each ring on one way, such as "reader pool local to worker pool local".
    pub(super) fn ring_bytes(&mut self, way: String, ring: Option<Choice>, default: u32) -> u64 {
        let Choice { value, mut origin } = ring.unwrap_or_else(|| built_in(default));
        let asked = u64::from(value);
        let least = 2 * (BATCH_BYTES + self.plan.settings.max_message_size as u64 + HEADER_BYTES);
        if asked < least {
            origin += ", raised to fit max_message_size";
        }
        let bytes = asked.max(least).next_multiple_of(PAGE_BYTES);
        self.note(way, format!("ring_size: {}", Size(bytes)), origin);
        bytes
    }

    /// For a queue that takes these inputs towards files.
    pub(super) fn default_ring_bytes(&self, inputs: &[usize]) -> u32 {
        if inputs.iter().any(|&input| self.plan.inputs[input].source.is_network()) {
            NETWORK_RING_BYTES
        } else {
            DEFAULT_RING_BYTES
        }
    }

    fn note(&mut self, subject: String, value: String, origin: String) {
        if origin != BUILT_IN {
            self.plan.sizes.push(SizeNote { subject, value, origin });
        }
    }
}

fn built_in(value: u32) -> Choice {
    Choice { value, origin: BUILT_IN.to_owned() }
}
