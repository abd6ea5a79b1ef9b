//! An entry of `tenants`, and `tenant_defaults`, which has the same keys.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ringlog_syslog::Format;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{ByteRate, Id, Interval, PoolName, Rate, Size};

macro_rules! define_tenant {
    ($($(#[$doc:meta])* $key:ident: $value:ty,)*) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(from = "Keys", into = "Keys")]
        pub struct Tenant {
            /// A range stands as a name, such as `"100000-165535"`.
            pub uids: Vec<Id>,
            $($(#[$doc])* pub $key: Option<$value>,)*
            /// The keys that are written as `None`, and so take nothing from the defaults.
            pub turned_off: BTreeSet<&'static str>,
        }

        /// Tells a key that is left out from one that is `None`.
        #[derive(Default, Serialize, Deserialize)]
        #[serde(rename = "Tenant", default, deny_unknown_fields)]
        struct Keys {
            #[serde(skip_serializing_if = "Vec::is_empty")]
            uids: Vec<Id>,
            $(
                #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "given", serialize_with = "inner")]
                $key: Option<Option<$value>>,
            )*
        }

        impl From<Keys> for Tenant {
            fn from(keys: Keys) -> Self {
                let mut turned_off = BTreeSet::new();
                $(turned_off.extend(matches!(keys.$key, Some(None)).then_some(stringify!($key)));)*
                Tenant { uids: keys.uids, $($key: keys.$key.flatten(),)* turned_off }
            }
        }

        impl From<Tenant> for Keys {
            fn from(tenant: Tenant) -> Self {
                let off = |key| tenant.turned_off.contains(key);
                Keys { uids: tenant.uids, $($key: tenant.$key.map(Some).or(off(stringify!($key)).then_some(None)),)* }
            }
        }

        impl Tenant {
            /// With the value of `defaults` for each key that it leaves out.
            pub(crate) fn or(&self, defaults: &Tenant) -> Tenant {
                let mut all = self.clone();
                $(if self.$key.is_none() && !self.turned_off.contains(stringify!($key)) {
                    all.$key = defaults.$key.clone();
                })*
                all
            }
        }
    };
}

define_tenant! {
    socket: PathBuf,
    /// The group that may write to the socket.
    group: Id,
    rate: Rate,
    byte_rate: ByteRate,
    queue_budget: Size,
    file: PathBuf,
    format: Format,
    disk_budget: Size,
    max_age: Interval,
    compress: bool,
    index: bool,
    seal: bool,
    /// For both its socket and its file.
    pool: PoolName,
}

fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

fn inner<S: Serializer, T: Serialize>(value: &Option<Option<T>>, to: S) -> Result<S::Ok, S::Error> {
    value.as_ref().and_then(Option::as_ref).serialize(to)
}
