//! Elasticsearch or OpenSearch as a destination.

use ringlog_syslog::{Format, Template};
use serde::{Deserialize, Serialize};

use super::store::{StoreDefaults, store_section};
use super::url::percent_encoded;
use super::{Checker, Needs, Profile, Store, Target};
use crate::units::Interval;

/// Every item keeps its status, and so its place in the answer.
const WANTED_IN_ANSWER: &str = "filter_path=errors,items.*.status,items.*.error";

store_section! {
    /// The `index` is a template.
    Elasticsearch(index: String) {
        pipeline: Option<String>,
        max_indexes: Option<u32>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ElasticsearchTarget {
    pub store: Store,
    pub index: Template,
    /// How many names it may use in a day.
    pub max_indexes: usize,
}

impl Target for ElasticsearchTarget {
    type Written = Elasticsearch;

    fn check<C: Checker>(written: &Elasticsearch) -> Result<Self, C::Error> {
        if written.index.trim().is_empty() {
            return Err(C::refuse("index", "the index is empty", "name one, such as \"syslog-{date}\""));
        }
        let defaults = StoreDefaults { api_path: "/_bulk", requests: 2, batch_wait: Interval::milliseconds(200) };
        let mut store = written.store_keys().check::<C>(defaults)?;
        for url in &mut store.urls {
            url.add_query(WANTED_IN_ANSWER);
            written.pipeline.iter().for_each(|name| url.add_query(&format!("pipeline={}", percent_encoded(name, b""))));
        }
        Ok(ElasticsearchTarget {
            store,
            index: C::template("index", written.index.trim())?,
            max_indexes: C::within("max_indexes", written.max_indexes.unwrap_or(1000), 1, 100_000)? as usize,
        })
    }

    fn stable_name(written: &Elasticsearch) -> String {
        written.store_keys().stable_name("elasticsearch")
    }

    fn describe(&self) -> String {
        format!("Elasticsearch {}, index {}", self.store, self.index)
    }

    fn needs(&self) -> Needs<'_> {
        self.store.needs()
    }

    fn profile(&self) -> Profile<'_> {
        Store::profile(Format::Json)
    }
}
