//! Decides a pool's process count, queue size and user. The largest number wins, and `--check` says whose it was.

use ringlog_plan::{Account, DEFAULT_RING_BYTES, NETWORK_RING_BYTES, Role, Size, SizeNote};

use super::{Layout, PoolSpec};

const BUILT_IN: &str = "the built-in default";
const PAGE_BYTES: u64 = 4096;
/// A frame is a full batch, one more message of the largest size, and their headers. A ring holds two.
const BATCH_BYTES: u64 = 64 << 10;
const HEADER_BYTES: u64 = 16 << 10;

/// A number, and who asked for it.
#[derive(Clone)]
pub(super) struct Setting {
    value: u32,
    origin: String,
}

pub(super) struct PoolSize {
    pub processes: usize,
    /// None where nobody gave a number.
    pub ring: Option<Setting>,
    pub user: Option<Account>,
}

/// An input or output in a pool.
pub(super) struct Member<'a> {
    /// Such as `input "local"`.
    pub label: String,
    /// The pool that it would be in, were pools not merged into one.
    pub unmerged_pool: String,
    pub spec: &'a PoolSpec,
}

/// The first of the largest.
pub(super) fn largest(settings: impl IntoIterator<Item = Setting>) -> Option<Setting> {
    settings.into_iter().reduce(|best, next| if next.value > best.value { next } else { best })
}

impl Layout<'_> {
    pub(super) fn size_pool(&mut self, role: Role, pool: &str, members: &[Member]) -> PoolSize {
        let specs = self.specs;
        let mut sources = vec![("defaults".to_owned(), &specs.defaults)];
        for name in std::iter::once(pool).chain(members.iter().map(|member| member.unmerged_pool.as_str())) {
            let Some(entry) = specs.pool(role, name) else { continue };
            if self.used_pools.insert((role, name.to_owned())) {
                sources.push((format!("the pool table's {name:?}"), entry));
                if name != pool && entry.user.is_some() {
                    let warning =
                        format!("the {} pool {name:?} is merged into {pool:?}, and loses its `user`", role.name());
                    self.plan.warnings.push(warning);
                }
            }
        }
        sources.extend(members.iter().map(|member| (member.label.clone(), member.spec)));
        let pick = |number: fn(&PoolSpec) -> Option<u32>| {
            let given = sources.iter().filter_map(|(origin, spec)| Some((number(spec)?, origin.clone())));
            largest(given.map(|(value, origin)| Setting { value, origin }))
        };
        let (key, count) = match role {
            Role::Reader => ("readers", pick(|spec| spec.readers)),
            Role::Notify => ("workers", None),
            _ => ("workers", pick(|spec| spec.workers)),
        };
        let count = match specs.single_process {
            true => Setting { value: 1, origin: "single_process".to_owned() },
            false => count.unwrap_or_else(|| built_in(1)),
        };
        self.add_size_note(format!("{} pool {pool}", role.name()), format!("{key}: {}", count.value), count.origin);
        let own_user = specs.pool(role, pool).and_then(|entry| entry.user.clone());
        PoolSize {
            processes: count.value as usize,
            ring: pick(|spec| spec.ring_bytes),
            user: own_user.or_else(|| self.plan.settings.user.clone()),
        }
    }

    /// For an output that shares a process, but not its sizes.
    pub(super) fn own_ring(&self, output: usize) -> Option<Setting> {
        let label = format!("output {:?}", self.plan.outputs[output].name);
        let sources = [("defaults".to_owned(), &self.specs.defaults), (label, &self.specs.outputs[output])];
        largest(sources.into_iter().filter_map(|(origin, spec)| Some(Setting { value: spec.ring_bytes?, origin })))
    }

    /// The bytes of each ring between two pools, such as "reader pool local to worker pool local".
    pub(super) fn ring_bytes(&mut self, subject: String, ring: Option<Setting>, default: u32) -> u64 {
        let Setting { value, mut origin } = ring.unwrap_or_else(|| built_in(default));
        let asked = u64::from(value);
        let least = 2 * (BATCH_BYTES + self.plan.settings.max_message_size as u64 + HEADER_BYTES + self.fields_bytes);
        if asked < least {
            origin += ", raised to fit max_message_size";
        }
        let bytes = asked.max(least).next_multiple_of(PAGE_BYTES);
        self.add_size_note(subject, format!("ring_size: {}", Size(bytes)), origin);
        bytes
    }

    /// For a queue that takes these inputs towards files.
    pub(super) fn default_ring_bytes(&self, inputs: &[usize]) -> u32 {
        let has_network = inputs.iter().any(|&input| self.plan.inputs[input].source.is_network());
        if has_network { NETWORK_RING_BYTES } else { DEFAULT_RING_BYTES }
    }

    fn add_size_note(&mut self, subject: String, value: String, origin: String) {
        if origin != BUILT_IN {
            self.plan.sizes.push(SizeNote { subject, value, origin });
        }
    }
}

fn built_in(value: u32) -> Setting {
    Setting { value, origin: BUILT_IN.to_owned() }
}
