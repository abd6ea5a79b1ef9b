//! Loki as a destination.

use std::collections::BTreeMap;

use ringlog_syslog::{Format, Template};
use serde::{Deserialize, Serialize};

use super::store::{StoreDefaults, named_templates, store_section};
use super::{Checker, Needs, Profile, Store, Target};
use crate::units::Interval;

const DEFAULT_LABELS: [(&str, &str); 2] = [("job", "syslog"), ("input", "{input}")];
/// Loki's default.
const MAX_LABELS: usize = 15;

store_section! {
    /// The values of `labels` and `metadata` are templates.
    Loki() {
        labels: BTreeMap<String, String>,
        metadata: BTreeMap<String, String>,
        max_streams: Option<u32>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LokiTarget {
    pub store: Store,
    /// At least one.
    pub labels: Vec<(String, Template)>,
    pub metadata: Vec<(String, Template)>,
    /// How many sets of labels it may use in a day.
    pub max_streams: usize,
}

impl Target for LokiTarget {
    type Written = Loki;

    fn check<C: Checker>(written: &Loki) -> Result<Self, C::Error> {
        // Loki refuses entries that are far behind their stream's newest, so by default no request can pass another.
        let defaults =
            StoreDefaults { api_path: "/loki/api/v1/push", requests: 1, batch_wait: Interval::milliseconds(200) };
        let usual = BTreeMap::from(DEFAULT_LABELS.map(|(name, text)| (name.to_owned(), text.to_owned())));
        let labels = if written.labels.is_empty() { &usual } else { &written.labels };
        C::within("labels", labels.len(), 1, MAX_LABELS)?;
        for (key, table) in [("labels", labels), ("metadata", &written.metadata)] {
            if let Some(name) = table.keys().find(|name| !is_label_name(name)) {
                let hint = "use ASCII letters, digits and `_`, and start with neither a digit nor `__`";
                return Err(C::refuse(key, &format!("Loki does not take the name {name:?}"), hint));
            }
        }
        Ok(LokiTarget {
            store: written.store_keys().check::<C>(defaults)?,
            labels: named_templates::<C>("labels", labels)?,
            metadata: named_templates::<C>("metadata", &written.metadata)?,
            max_streams: C::within("max_streams", written.max_streams.unwrap_or(4000), 1, 100_000)? as usize,
        })
    }

    fn stable_name(written: &Loki) -> String {
        written.store_keys().stable_name("loki")
    }

    fn describe(&self) -> String {
        format!("Loki {}", self.store)
    }

    fn needs(&self) -> Needs<'_> {
        self.store.needs()
    }

    fn profile(&self) -> Profile<'_> {
        Store::profile(Format::Json)
    }
}

fn is_label_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && !name.starts_with("__")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
