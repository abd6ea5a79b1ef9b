//! A queue is named `GENERATION+PRODUCER+TARGET+SHAPE`. Its ring and cursor are in `run_dir/queues`, and its spool
//! is `state_dir/spool/PRODUCER/NAME`.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub struct QueueName {
    pub(super) generation: u64,
    pub producer: String,
    pub target: String,
    pub(super) shape: String,
}

impl QueueName {
    pub fn parse(text: &str) -> Option<Self> {
        let [generation, producer, target, shape] = text.split('+').collect::<Vec<_>>().try_into().ok()?;
        shape.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(QueueName {
            generation: generation.parse().ok()?,
            producer: producer.into(),
            target: target.into(),
            shape: shape.into(),
        })
    }

    pub(super) fn has_ends_of(&self, other: &QueueName) -> bool {
        (&self.producer, &self.target) == (&other.producer, &other.target)
    }

    pub fn holds_messages(&self) -> bool {
        ["reader.", "worker."].iter().any(|role| self.target.starts_with(role))
    }

    /// The daemon's own messages have none.
    pub fn has_spool(&self) -> bool {
        !self.producer.starts_with("supervisor.")
    }

    /// One of its files in `directory`, such as its `ring`.
    pub fn part(&self, directory: &Path, part: &str) -> PathBuf {
        directory.join(format!("{self}.{part}"))
    }

    /// The copy of its `about` that outlives `run_dir`.
    pub fn lasting_about(&self, state_dir: &Path) -> PathBuf {
        self.part(&state_dir.join("spool").join(&self.producer), "about")
    }

    pub fn spool_path(&self, state_dir: &Path) -> PathBuf {
        state_dir.join("spool").join(&self.producer).join(self.to_string())
    }
}

impl std::fmt::Display for QueueName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:08}+{}+{}+{}", self.generation, self.producer, self.target, self.shape)
    }
}
