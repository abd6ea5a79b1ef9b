//! What the HTTP outputs of rsyslog and syslog-ng share: URLs and headers as libcurl takes them, and credentials.
//!
//! Those configs hold their secrets themselves. Each becomes the text of a made-up file, so only a path is ever printed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ringlog_plan::{Auth, SecretText, StoreKeys, TlsClient};

use super::Translation;
use crate::error::{Origin, Result};
use crate::written::{Destination, Interval, Size};

pub(super) const OWN_IDS: &str = "each document gets its record's id instead, by which the store knows a repeat";
pub(super) const NO_TYPES: &str = "no type is sent, since Elasticsearch 8 and OpenSearch 2 refuse one";
pub(super) const RETRIES: &str =
    "a failed request is always repeated, and what the server refuses becomes a dead letter";
pub(super) const NO_PROXY: &str = "name the server itself, since ringlogd uses no proxy";
const SECRETS_DIRECTORY: &str = "/etc/ringlogd/secrets";
/// Any other header may hold a token.
const PUBLIC_HEADERS: [&str; 5] = ["accept", "cache-control", "content-type", "user-agent", "x-scope-orgid"];
/// The daemon chooses how a request and its answer are packed.
const DROPPED_HEADERS: [&str; 6] =
    ["accept-encoding", "connection", "content-encoding", "content-length", "expect", "transfer-encoding"];
/// A store's own default. The peers' limits are upper bounds, so a larger one changes nothing.
const BATCH_BYTES: u64 = 1 << 20;

/// One action or driver, in words that both dialects have.
#[derive(Default)]
pub(super) struct Client {
    /// At least one. Without a scheme, it is HTTP.
    pub urls: Vec<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// Each is `Name: value`, and replaces an earlier one of its name.
    pub headers: Vec<String>,
    pub tls: TlsClient,
    pub gzip: bool,
    /// 0 sets no limit, in each of these three.
    pub batch_bytes: u64,
    pub batch_records: u32,
    pub timeout_milliseconds: u64,
}

impl Client {
    /// [`Translation::add_output`] completes the paths of the secrets.
    pub fn keys(self, origin: &Origin, notes: &mut Translation) -> Result<StoreKeys> {
        let split = self.urls.iter().map(|url| without_login(url, origin)).collect::<Result<Vec<_>>>()?;
        let (mut urls, logins): (Vec<_>, Vec<_>) = split.into_iter().unzip();
        if logins.windows(2).any(|pair| pair[0] != pair[1]) {
            return Err(origin.refuse("the servers have different users or passwords", "give them all the same"));
        }
        if urls.len() > 1 {
            notes.note(origin, "the first server that works gets every request, instead of the servers taking turns");
        }
        let has_https = urls.iter().any(|url| url.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("https:")));
        let mut keys = StoreKeys {
            url: (urls.len() == 1).then(|| urls.remove(0)),
            urls,
            tls: Some(self.tls).filter(|tls| has_https && *tls != TlsClient::default()),
            gzip: self.gzip,
            batch_size: (1..BATCH_BYTES).contains(&self.batch_bytes).then(|| Size(self.batch_bytes.max(1024))),
            batch_records: (self.batch_records > 0).then(|| self.batch_records.min(65_536)),
            timeout: (self.timeout_milliseconds > 0)
                .then(|| Interval::milliseconds(self.timeout_milliseconds.clamp(100, 3_600_000))),
            ..StoreKeys::default()
        };
        // libcurl reads the one certificate file for the key too.
        keys.tls.iter_mut().for_each(|tls| tls.key = tls.key.take().or(tls.certificate.clone()));
        self.headers.iter().try_for_each(|line| add_header(&mut keys, line, origin, notes))?;
        let given = self.user.map(|user| (user, self.password.unwrap_or_default()));
        let login = given.or(logins.into_iter().flatten().next());
        if let Some((username, password)) = login.filter(|_| !keys.header_files.contains_key("authorization")) {
            keys.auth = Some(Auth::Basic { username, password_file: inline(&mut keys, "password", &password) });
        }
        Ok(keys)
    }
}

/// The URL, and the user and password that it had.
fn without_login(url: &str, origin: &Origin) -> Result<(String, Option<(String, String)>)> {
    let is_scheme = |(scheme, _): &(&str, &str)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic());
    let (scheme, rest) = url.trim().split_once("://").filter(is_scheme).unwrap_or(("http", url.trim()));
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
    // What looks like a port is then the start of a password, which the check of the address would repeat.
    let port = host.rsplit(']').next().and_then(|end| end.split_once(':'));
    if path.contains('@') && port.is_some_and(|(_, port)| port.parse::<u16>().is_err()) {
        return Err(origin.refuse("a password in a URL has a `/`, `?` or `#`", "write those as %2F, %3F and %23"));
    }
    let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
    Ok((format!("{scheme}://{host}{path}"), login.map(|(user, password)| (decoded(user), decoded(password)))))
}

fn decoded(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(byte.unwrap_or(b'%'));
        bytes.extend(part[digits.map_or(0, str::len)..].bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn add_header(keys: &mut StoreKeys, line: &str, origin: &Origin, notes: &mut Translation) -> Result<()> {
    // The line may be a secret, so it is not repeated.
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let (name, value) = (line.trim_start().split_once(':').filter(|(name, _)| is_name(name.trim_end())))
        .ok_or_else(|| origin.refuse("a header does not start with a name and a colon", "write \"Name: value\""))?;
    let (name, value) = (name.trim_end().to_ascii_lowercase(), value.trim());
    match &*name {
        // That is how libcurl is told to leave a header out.
        _ if value.is_empty() => _ = keys.headers.remove(&name),
        _ if DROPPED_HEADERS.contains(&&*name) => notes.note(origin, format_args!("the header `{name}` has no effect")),
        _ if PUBLIC_HEADERS.contains(&&*name) => _ = keys.headers.insert(name, value.to_owned()),
        _ => {
            let path = inline(keys, &format!("header.{name}"), value);
            keys.header_files.insert(name, path);
        }
    }
    Ok(())
}

fn inline(keys: &mut StoreKeys, suffix: &str, secret: &str) -> PathBuf {
    // It may have come from a file, by way of backticks.
    keys.inline_secrets.insert(suffix.into(), SecretText(secret.trim_end_matches('\n').to_owned()));
    suffix.into()
}

/// For an index that the config gives as plain text.
pub(super) fn check_index(index: &str, origin: &Origin) -> Result<()> {
    let hint = "take the date from the message, with a template";
    if index.starts_with('<') { Err(origin.refuse("date math in an index is not supported", hint)) } else { Ok(()) }
}

fn edit_keys(to: &mut Destination, edit: impl FnOnce(StoreKeys) -> StoreKeys) {
    match to {
        Destination::Elasticsearch(store) => *store = store.clone().with_store_keys(edit(store.store_keys())),
        Destination::Http(store) => *store = store.clone().with_store_keys(edit(store.store_keys())),
        _ => {}
    }
}

/// Names the files after their output. Returns a note on each.
pub(super) fn place_secrets(to: &mut Destination, output: &str) -> Vec<String> {
    let mut notes = Vec::new();
    edit_keys(to, |mut keys| {
        let placed = |suffix: &Path| PathBuf::from(format!("{SECRETS_DIRECTORY}/{output}.{}", suffix.display()));
        let headers = keys.header_files.iter_mut().map(|(name, path)| (format!("the value of `{name}`"), path));
        let password = keys.auth.iter_mut().filter_map(|auth| match auth {
            Auth::Basic { password_file, .. } => Some(("the password".to_owned(), password_file)),
            _ => None,
        });
        for (what, path) in password.chain(headers) {
            *path = placed(path);
            notes.push(format!("{what} is never printed; before you use a converted config, put it into {path:?}"));
        }
        let inline_secrets = keys.inline_secrets.into_iter().map(|(suffix, text)| (placed(&suffix), text)).collect();
        StoreKeys { inline_secrets, ..keys }
    });
    notes
}

impl Translation {
    /// The secrets that stood in the config itself, by the paths that stand for them. Printing `config` loses them.
    pub fn inline_secrets(&self) -> BTreeMap<PathBuf, SecretText> {
        let each = self.config.outputs.values().filter_map(|output| match &output.to {
            Destination::Elasticsearch(store) => Some(store.inline_secrets.clone()),
            Destination::Http(store) => Some(store.inline_secrets.clone()),
            _ => None,
        });
        each.flatten().collect()
    }

    pub fn restore_inline_secrets(&mut self, secrets: &BTreeMap<PathBuf, SecretText>) {
        for output in self.config.outputs.values_mut() {
            edit_keys(&mut output.to, |keys| StoreKeys { inline_secrets: secrets.clone(), ..keys });
        }
    }
}

#[cfg(test)]
mod tests;
