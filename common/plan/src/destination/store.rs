//! What all destinations over HTTP share: URLs, credentials, headers and the size of batches.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringlog_sys::sandbox::{Ability, Ports};
use ringlog_syslog::{Format, Template};
use serde::{Deserialize, Serialize};

use super::headers::{Auth, Header, HeaderValue, SecretText};
use super::url::{URL_HINT, Url, url};
use super::{Checker, Endpoint, NO_PORTS, Needs, Placement, Profile};
use crate::tls::TlsClient;
use crate::units::{Interval, Size};

const MAX_NAMED_TEMPLATES: usize = 64;

/// Declares a section that has the keys of every store, and then its own.
macro_rules! store_section {
    ($(#[$about:meta])* $name:ident($($required:tt)*) { $($own:tt)* }) => {
        $crate::section::section! {
            $(#[$about])*
            /// It has either `url` or `urls`.
            $name($($required)*) {
                url: Option<String>,
                urls: Vec<String>,
                tls: Option<$crate::tls::TlsClient>,
                auth: Option<$crate::destination::Auth>,
                headers: std::collections::BTreeMap<String, String>,
                header_files: std::collections::BTreeMap<String, std::path::PathBuf>,
                gzip: bool,
                batch_size: Option<$crate::units::Size>,
                batch_records: Option<u32>,
                batch_wait: Option<$crate::units::Interval>,
                requests: Option<u32>,
                timeout: Option<$crate::units::Interval>,
                /// As in `StoreKeys`.
                #[serde(skip)]
                inline_secrets: std::collections::BTreeMap<std::path::PathBuf, $crate::destination::SecretText>,
                $($own)*
            }
        }
        store_section!(@keys $name:
            url urls tls auth headers header_files gzip batch_size batch_records batch_wait requests timeout inline_secrets);
    };
    (@keys $name:ident: $($key:ident)*) => {
        impl $name {
            pub fn store_keys(&self) -> $crate::destination::StoreKeys {
                $crate::destination::StoreKeys { $($key: self.$key.clone()),* }
            }

            #[allow(clippy::needless_update)]
            pub fn with_store_keys(self, keys: $crate::destination::StoreKeys) -> Self {
                $name { $($key: keys.$key,)* ..self }
            }
        }
    };
}
pub(super) use store_section;

/// The keys of every store, as written.
#[derive(Clone, Debug, Default)]
pub struct StoreKeys {
    pub url: Option<String>,
    pub urls: Vec<String>,
    pub tls: Option<TlsClient>,
    pub auth: Option<Auth>,
    pub headers: BTreeMap<String, String>,
    pub header_files: BTreeMap<String, PathBuf>,
    pub gzip: bool,
    pub batch_size: Option<Size>,
    pub batch_records: Option<u32>,
    pub batch_wait: Option<Interval>,
    pub requests: Option<u32>,
    pub timeout: Option<Interval>,
    /// For a dialect whose config holds the secret itself: the text that stands in for each of these files.
    /// It is never printed.
    pub inline_secrets: BTreeMap<PathBuf, SecretText>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Store {
    /// At least one. The first that works is used.
    pub urls: Vec<Url>,
    /// Set if any URL has `https`.
    pub tls: Option<TlsClient>,
    pub headers: Vec<Header>,
    pub gzip: bool,
    /// Before compression.
    pub batch_bytes: usize,
    pub batch_records: usize,
    pub batch_wait: Duration,
    /// How many may be under way at once.
    pub requests: usize,
    pub timeout: Duration,
}

/// Where one kind of store differs from the others.
pub(super) struct StoreDefaults {
    /// Added to a URL's path, unless that ends with it.
    pub api_path: &'static str,
    pub requests: u32,
    pub batch_wait: Interval,
}

impl StoreKeys {
    pub(super) fn stable_name(&self, kind: &str) -> String {
        let first = self.url.iter().chain(&self.urls).next().map_or("", |url| url.trim());
        let rest = first.split_once("://").map_or(first, |(_, rest)| rest);
        let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
        format!("{kind}/{}", authority.rsplit('@').next().unwrap_or(authority))
    }

    pub(super) fn check<C: Checker>(&self, defaults: StoreDefaults) -> Result<Store, C::Error> {
        let (key, texts) = match (&self.url, self.urls.is_empty()) {
            (Some(one), true) => ("url", std::slice::from_ref(one)),
            (None, false) => ("urls", &self.urls[..]),
            _ => return Err(C::refuse("url", "a store needs either `url` or `urls`", URL_HINT)),
        };
        C::within(key, texts.len(), 1, 64)?;
        let urls: Vec<Url> =
            texts.iter().map(|text| url::<C>(key, text, defaults.api_path)).collect::<Result<_, _>>()?;
        if self.tls.is_some() && !urls.iter().all(|url| url.is_https) {
            return Err(C::refuse("tls", "`tls` is set, but a URL would not use it", "start each URL with https://"));
        }
        let batch_size = C::within("batch_size", self.batch_size.unwrap_or(Size(1 << 20)), Size(1024), Size(16 << 20))?;
        let (instant, longest_wait) = (Interval::seconds(0), Interval::seconds(10));
        let timeout = self.timeout.unwrap_or(Interval::seconds(30));
        Ok(Store {
            tls: C::tls(&urls.iter().any(|url| url.is_https).then(|| self.tls.clone().unwrap_or_default()))?,
            urls,
            headers: self.headers::<C>()?,
            gzip: self.gzip,
            batch_bytes: batch_size.0 as usize,
            batch_records: C::within("batch_records", self.batch_records.unwrap_or(10_000), 1, 65_536)? as usize,
            batch_wait: C::within("batch_wait", self.batch_wait.unwrap_or(defaults.batch_wait), instant, longest_wait)?
                .0,
            requests: C::within("requests", self.requests.unwrap_or(defaults.requests), 1, 16)? as usize,
            timeout: C::within("timeout", timeout, Interval::milliseconds(100), Interval::seconds(3600))?.0,
        })
    }
}

/// A table of templates, such as labels.
pub(super) fn named_templates<C: Checker>(
    key: &str,
    texts: &BTreeMap<String, String>,
) -> Result<Vec<(String, Template)>, C::Error> {
    C::within(key, texts.len(), 0, MAX_NAMED_TEMPLATES)?;
    if texts.contains_key("") {
        return Err(C::refuse(key, &format!("a name in `{key}` is empty"), "give it one"));
    }
    texts.iter().map(|(name, text)| Ok((name.clone(), C::template(key, text)?))).collect()
}

impl Store {
    pub fn secret_files(&self) -> impl Iterator<Item = &Path> {
        self.headers.iter().filter_map(|it| if let HeaderValue::File(path) = &it.value { Some(&**path) } else { None })
    }

    pub(super) fn needs(&self) -> Needs<'_> {
        Needs {
            hosts: self.urls.iter().map(|url| &*url.address.host).collect(),
            tls: self.tls.as_ref(),
            uses_rustls: true,
            system_authorities: self.tls.as_ref().is_some_and(|tls| tls.ca.is_none()),
            other_secrets: self.secret_files().collect(),
            abilities: &[Ability::ConnectTcp],
            tcp: Ports::Only(self.urls.iter().map(|url| url.address.port).collect()),
            udp: NO_PORTS,
        }
    }

    pub(super) fn profile(default_format: Format) -> Profile<'static> {
        Profile { default_format, placement: Placement::OutputProcess, endpoint: Endpoint::Other, can_refuse: true }
    }
}

impl Display for Store {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.urls.iter().map(Url::to_string).collect::<Vec<_>>().join(", "))
    }
}
