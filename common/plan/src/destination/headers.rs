//! The headers of a store's requests, with the credentials among them.

use std::fmt::{self, Debug, Formatter};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Checker, StoreKeys};

const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 8192;
/// They say where a request ends, and how it is packed.
const RESERVED_HEADERS: [&str; 6] =
    ["connection", "content-encoding", "content-length", "expect", "transfer-encoding", "upgrade"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Auth {
    Basic { username: String, password_file: PathBuf },
    Bearer { token_file: PathBuf },
    ApiKey { key_file: PathBuf },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretText(pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// In lower case.
    pub name: String,
    pub value: HeaderValue,
    pub form: HeaderForm,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeaderValue {
    Text(SecretText),
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeaderForm {
    /// The value follows this text.
    After(String),
    /// The value is this user's password.
    Basic(String),
}

impl StoreKeys {
    pub(super) fn headers<C: Checker>(&self) -> Result<Vec<Header>, C::Error> {
        let secret = |keys: &[&str], path: &PathBuf| match self.inline_secrets.get(path) {
            Some(text) => Ok(HeaderValue::Text(text.clone())),
            None => C::absolute_path(keys, path).map(HeaderValue::File),
        };
        let after = |text: &str| HeaderForm::After(text.to_owned());
        let mut written = Vec::new();
        for (name, text) in &self.headers {
            written.push(("headers", &**name, HeaderValue::Text(SecretText(text.clone())), after("")));
        }
        for (name, path) in &self.header_files {
            written.push(("header_files", name, secret(&["header_files", name], path)?, after("")));
        }
        if let Some(auth) = &self.auth {
            let (key, path, form) = match auth {
                Auth::Basic { username, .. } if username.contains(':') => {
                    return Err(C::refuse("auth", "the user's name has a colon", "put the password into its file"));
                }
                Auth::Basic { username, password_file } => {
                    ("password_file", password_file, HeaderForm::Basic(username.clone()))
                }
                Auth::Bearer { token_file } => ("token_file", token_file, after("Bearer ")),
                Auth::ApiKey { key_file } => ("key_file", key_file, after("ApiKey ")),
            };
            written.push(("auth", "Authorization", secret(&["auth", key], path)?, form));
        }
        C::within("headers", written.len(), 0, MAX_HEADERS)?;
        let mut headers: Vec<Header> = Vec::new();
        for (key, spelled, value, form) in written {
            let name = spelled.trim().to_ascii_lowercase();
            let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
            let (fault, hint) = match &value {
                _ if name.is_empty() || !name.bytes().all(is_token) => {
                    ("is not a header's name", "write it with no colon")
                }
                _ if RESERVED_HEADERS.contains(&&*name) => {
                    ("is set by the daemon", "remove it; for compression, use `gzip`")
                }
                _ if headers.iter().any(|other| other.name == name) => ("is given twice", "remove one of the two"),
                HeaderValue::Text(SecretText(text)) if !is_header_value(text) => {
                    ("has a value with a control character, or of more than 8 KiB", "write it on one line")
                }
                _ => {
                    headers.push(Header { name, value, form });
                    continue;
                }
            };
            return Err(C::refuse(key, &format!("the header {spelled:?} {fault}"), hint));
        }
        Ok(headers)
    }
}

pub fn is_header_value(text: &str) -> bool {
    text.len() <= MAX_HEADER_BYTES && !text.contains(|it: char| it.is_control() && it != '\t')
}

impl Debug for SecretText {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("(secret)")
    }
}
