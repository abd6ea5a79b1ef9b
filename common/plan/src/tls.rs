//! TLS settings. They name files, which the supervisor opens for the one process that uses them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsServer {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// When set, clients need a certificate from this authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_ca: Option<PathBuf>,
    /// When not empty, a client's certificate must carry one of these names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub client_names: Vec<String>,
    /// When not empty, a client's certificate must have one of these fingerprints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fingerprints: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsClient {
    /// The system's authorities, when unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<PathBuf>,
    /// The name that the server's certificate must carry; the address's host, when unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// When not empty, these stand in for the authority and the name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fingerprints: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<PathBuf>,
}

/// The bytes of a SHA-256 or SHA-1 fingerprint: hexadecimal, with or without colons and a label such as `SHA256:`.
pub fn parse_fingerprint(text: &str) -> Option<Vec<u8>> {
    let text = text.trim().to_ascii_lowercase();
    let unlabelled = if text.starts_with("sha") { text.split_once([':', '='])?.1 } else { &text };
    let digits: Vec<u32> = unlabelled.chars().filter(|&c| c != ':').map(|c| c.to_digit(16)).collect::<Option<_>>()?;
    matches!(digits.len(), 40 | 64).then(|| digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect())
}
