//! TLS settings. They name files, which the supervisor opens for the one process that uses them.

use std::path::PathBuf;

use crate::section::section;

section! {
    TlsServer(certificate: PathBuf, key: PathBuf) {
        /// When set, clients need a certificate from this authority.
        client_ca: Option<PathBuf>,
        /// When not empty, a client's certificate must carry one of these names.
        client_names: Vec<String>,
        /// Its common name counts for `client_names` even if it has DNS names.
        match_common_name: bool,
        /// When not empty, a client's certificate must have one of these fingerprints.
        fingerprints: Vec<String>,
    }

    TlsClient() {
        /// The system's authorities, when unset.
        ca: Option<PathBuf>,
        /// The name that the server's certificate must carry; the address's host, when unset.
        name: Option<String>,
        /// When not empty, these stand in for the authority and the name.
        fingerprints: Vec<String>,
        certificate: Option<PathBuf>,
        key: Option<PathBuf>,
    }
}

/// The bytes of a SHA-256 or SHA-1 fingerprint: hexadecimal, with or without colons and a label such as `SHA256:`.
pub fn parse_fingerprint(text: &str) -> Option<Vec<u8>> {
    let text = text.trim().to_ascii_lowercase();
    let unlabelled = if text.starts_with("sha") { text.split_once([':', '='])?.1 } else { &text };
    let digits: Vec<u32> = unlabelled.chars().filter(|&c| c != ':').map(|c| c.to_digit(16)).collect::<Option<_>>()?;
    matches!(digits.len(), 40 | 64).then(|| digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect())
}
