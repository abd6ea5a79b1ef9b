//! The `defaults` and `pools` tables.

use ringlog_plan::section;

use super::spellings::lines_as_size;
use super::{Id, IndexMap, PoolName, Size, values};

section! {
    /// The least that every pool gets.
    Defaults() {
        readers: Option<u32>,
        workers: Option<u32>,
        ring_size: Option<Size>,
        #[serde(rename(serialize = "ring_size"), serialize_with = "lines_as_size")]
        lines: Option<u32>,
    }

    /// Each kind of pool has a name space of its own.
    Pools() {
        #[serde(deserialize_with = "values::unique")]
        readers: IndexMap<String, ReaderPool>,
        #[serde(deserialize_with = "values::unique")]
        workers: IndexMap<String, Pool>,
        #[serde(deserialize_with = "values::unique")]
        outputs: IndexMap<String, Pool>,
    }

    ReaderPool() {
        readers: Option<u32>,
        ring_size: Option<Size>,
        #[serde(rename(serialize = "ring_size"), serialize_with = "lines_as_size")]
        lines: Option<u32>,
        /// The worker pool that it feeds.
        #[serde(rename = "worker_pool", alias = "queue")]
        queue: Option<PoolName>,
        user: Option<Id>,
    }

    /// A worker pool or an output pool.
    Pool() {
        workers: Option<u32>,
        ring_size: Option<Size>,
        #[serde(rename(serialize = "ring_size"), serialize_with = "lines_as_size")]
        lines: Option<u32>,
        user: Option<Id>,
    }
}
