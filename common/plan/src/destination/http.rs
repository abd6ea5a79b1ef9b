//! A server that takes lines in the body of a request, such as ClickHouse, VictoriaLogs or a webhook.

use ringlog_syslog::Format;
use serde::{Deserialize, Serialize};

use super::store::{StoreDefaults, store_section};
use super::{Checker, Needs, Profile, Store, Target};
use crate::units::Interval;

const MAX_PUNCTUATION_BYTES: usize = 4096;

store_section! {
    Http() {
        method: Method,
        /// The body is the `prefix`, the lines with the `separator` between them, and the `suffix`.
        prefix: String,
        separator: Option<String>,
        suffix: Option<String>,
        /// The key under which a line that is a JSON object gets its record's id.
        id_key: Option<String>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    #[default]
    Post,
    Put,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpTarget {
    pub store: Store,
    pub method: Method,
    pub prefix: String,
    pub separator: String,
    pub suffix: String,
    pub id_key: Option<String>,
}

impl Target for HttpTarget {
    type Written = Http;

    fn check<C: Checker>(written: &Http) -> Result<Self, C::Error> {
        // ClickHouse wants about one insert a second.
        let defaults = StoreDefaults { api_path: "", requests: 2, batch_wait: Interval::seconds(1) };
        let short = |key: &str, text: &str| match text.len() {
            ..=MAX_PUNCTUATION_BYTES => Ok(text.to_owned()),
            _ => Err(C::refuse(key, &format!("`{key}` is longer than 4 KiB"), "shorten it")),
        };
        Ok(HttpTarget {
            store: written.store_keys().check::<C>(defaults)?,
            method: written.method,
            prefix: short("prefix", &written.prefix)?,
            separator: short("separator", written.separator.as_deref().unwrap_or("\n"))?,
            suffix: short("suffix", written.suffix.as_deref().unwrap_or("\n"))?,
            id_key: written.id_key.as_ref().map(|key| short("id_key", key)).transpose()?,
        })
    }

    fn stable_name(written: &Http) -> String {
        written.store_keys().stable_name("http")
    }

    fn describe(&self) -> String {
        format!("Http {}", self.store)
    }

    fn needs(&self) -> Needs<'_> {
        self.store.needs()
    }

    fn profile(&self) -> Profile<'_> {
        Store::profile(Format::Json)
    }
}
