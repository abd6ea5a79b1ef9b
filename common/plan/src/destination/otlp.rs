//! An OpenTelemetry receiver as a destination, by OTLP over HTTP.

use std::collections::BTreeMap;

use ringlog_syslog::{Format, Template};
use serde::{Deserialize, Serialize};

use super::store::{StoreDefaults, named_templates, store_section};
use super::{Checker, Needs, Profile, Store, Target};
use crate::units::Interval;

const RESOURCE: [(&str, &str); 2] = [("host.name", "{host}"), ("service.name", "{app}")];

store_section! {
    /// The values of `resource` are templates.
    Otlp() {
        resource: BTreeMap<String, String>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OtlpTarget {
    pub store: Store,
    pub resource: Vec<(String, Template)>,
}

impl Target for OtlpTarget {
    type Written = Otlp;

    fn check<C: Checker>(written: &Otlp) -> Result<Self, C::Error> {
        let defaults = StoreDefaults { api_path: "/v1/logs", requests: 2, batch_wait: Interval::milliseconds(200) };
        let mut resource = BTreeMap::from(RESOURCE.map(|(name, text)| (name.to_owned(), text.to_owned())));
        resource.extend(written.resource.clone());
        let store = written.store_keys().check::<C>(defaults)?;
        Ok(OtlpTarget { store, resource: named_templates::<C>("resource", &resource)? })
    }

    fn stable_name(written: &Otlp) -> String {
        written.store_keys().stable_name("otlp")
    }

    fn describe(&self) -> String {
        format!("Otlp {}", self.store)
    }

    fn needs(&self) -> Needs<'_> {
        self.store.needs()
    }

    fn profile(&self) -> Profile<'_> {
        Store::profile(Format::Template("{msg}".parse().expect("it is a template")))
    }
}
