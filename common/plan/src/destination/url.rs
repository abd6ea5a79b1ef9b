//! A store's URL, of which only the scheme, host and port are ever shown.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::{Address, Checker};

const MAX_URL_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Url {
    pub is_https: bool,
    pub address: Address,
    /// The path and the query, either of which may be a secret.
    pub target: String,
}

pub(super) const URL_HINT: &str = "write one such as \"https://logs.example.org:9200\"";

/// No error repeats the URL, which may hold a secret.
pub(super) fn url<C: Checker>(key: &str, text: &str, api_path: &str) -> Result<Url, C::Error> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    let is_https = scheme.eq_ignore_ascii_case("https");
    if !is_https && !scheme.eq_ignore_ascii_case("http") {
        return Err(C::refuse(key, "a URL starts with http:// or https://", URL_HINT));
    }
    let rest = rest.split('#').next().unwrap_or(rest);
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if authority.contains('@') {
        let hint = "write `auth: Basic(username: \"NAME\", password_file: \"FILE\")`";
        return Err(C::refuse(key, "a URL cannot hold a user or a password", hint));
    }
    let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let path = match (api_path, path.trim_end_matches('/')) {
        ("", _) => format!("/{}", path.strip_prefix('/').unwrap_or(path)),
        (_, base) => format!("{}{api_path}", base.strip_suffix(api_path).unwrap_or(base)),
    };
    let target = percent_encoded(&(path + query), b"%/?&=+:@,;!$'()*");
    if target.len() > MAX_URL_BYTES {
        return Err(C::refuse(key, "a URL is longer than 8 KiB", "shorten it"));
    }
    let address = C::addresses(key, &[authority.to_owned()], if is_https { 443 } else { 80 })?.remove(0);
    Ok(Url { is_https, address, target })
}

/// Leaves letters, digits, `-._~` and `kept` as they are.
pub(super) fn percent_encoded(text: &str, kept: &[u8]) -> String {
    let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || kept.contains(&byte);
    text.bytes().map(|byte| if is_kept(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }).collect()
}

impl Url {
    pub(super) fn add_query(&mut self, pair: &str) {
        self.target += if self.target.contains('?') { "&" } else { "?" };
        self.target += pair;
    }
}

/// Without its path and query.
impl Display for Url {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}://{}", if self.is_https { "https" } else { "http" }, self.address)
    }
}
