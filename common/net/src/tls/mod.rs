//! TLS, by rustls: its configurations, made from the bytes of PEM files, and its errors in plain words.
//!
//! Sessions are never resumed. Each connection thus meets the current certificates, and a client that only writes
//! is sent no tickets, which unread would turn its `close` into a reset.

mod identity;
mod inspect;
mod pem;
mod verify;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
pub use identity::verified_name;
pub use inspect::faults;
pub use pem::ReadFile;
use ringlog_plan::{TlsClient, TlsServer};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{AlertDescription as Alert, CertificateError as Fault, ClientConfig, Error, ServerConfig};
pub use verify::ClientCheck;
use verify::Pins;

/// The cure for a peer that shares no version, cipher suite or kind of key with us.
pub const NEEDS: &str = "it must have TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM or ChaCha20 (RFC 5425's \
    TLS_RSA_WITH_AES_128_CBC_SHA is not supported), and no P-521 key";
const KEYS: &str = "use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519";

/// The check that an input's clients must pass, as its latest good files have it.
pub type Trust = RefCell<Option<Arc<ClientCheck>>>;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which docs/relays.md says")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The files that [`server_config`] reads.
pub fn server_files(tls: &TlsServer) -> Vec<Option<PathBuf>> {
    [&tls.certificate, &tls.key].into_iter().chain(&tls.client_ca).cloned().map(Some).collect()
}

/// The files that [`client_config`] reads. None stands for the system's authorities.
pub fn client_files(tls: &TlsClient) -> Vec<Option<PathBuf>> {
    let own = [&tls.certificate, &tls.key].into_iter().flatten().cloned().map(Some);
    own.chain(tls.fingerprints.is_empty().then(|| tls.ca.clone())).collect()
}

/// On success it also updates `trust`.
pub fn server_config(tls: &TlsServer, read: ReadFile, trust: &Trust) -> Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let verifier = |path: &Path| -> Result<_> {
        let authorities = pem::usable_authorities(read, Some(path))?;
        Ok(WebPkiClientVerifier::builder_with_provider(authorities, provider()).build()?)
    };
    let authority = tls.client_ca.as_deref().map(verifier).transpose()?;
    let check = (authority.is_some() || !tls.fingerprints.is_empty())
        .then(|| Arc::new(ClientCheck::new(authority, tls.clone())));
    let builder = match &check {
        Some(check) => builder.with_client_cert_verifier(check.clone()),
        None => builder.with_no_client_auth(),
    };
    let config = builder.with_single_cert(pem::certificates(read, Some(&tls.certificate))?, pem::key(read, &tls.key)?);
    let mut config = unless_mismatched(config, &tls.certificate, &tls.key)?;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    trust.replace(check);
    Ok(config)
}

pub fn client_config(tls: &TlsClient, read: ReadFile) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = if tls.fingerprints.is_empty() {
        let authorities = pem::usable_authorities(read, tls.ca.as_deref())?;
        builder.with_webpki_verifier(WebPkiServerVerifier::builder_with_provider(authorities, provider()).build()?)
    } else {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(Pins::new(&tls.fingerprints)))
    };
    let mut config = match tls.certificate.as_ref().zip(tls.key.as_ref()) {
        Some((chain, key)) => {
            let config = builder.with_client_auth_cert(pem::certificates(read, Some(chain))?, pem::key(read, key)?);
            unless_mismatched(config, chain, key)?
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(config)
}

fn unless_mismatched<T>(config: Result<T, Error>, certificate: &Path, key: &Path) -> Result<T> {
    let config = config.map_err(|error| match &error {
        Error::InvalidCertificate(fault) => anyhow::anyhow!("the certificate {}", explain_fault(fault)),
        _ => anyhow::anyhow!(explain(&error, None)),
    });
    config.with_context(|| format!("cannot use {} with the key {}", certificate.display(), key.display()))
}

/// The same fault always gives the same words, so that it is reported once.
pub fn explain(error: &Error, name: Option<String>) -> String {
    match error {
        Error::InvalidCertificate(fault) => match name {
            Some(name) => format!("its certificate for {name:?} {}", explain_fault(fault)),
            None => format!("its certificate {}", explain_fault(fault)),
        },
        Error::NoCertificatesPresented => {
            "it showed no certificate; it has none, or one with a P-521 key, which is not supported".into()
        }
        Error::PeerIncompatible(why) => format!("it offers nothing that we support ({why:?}); {NEEDS}"),
        Error::AlertReceived(
            alert @ (Alert::HandshakeFailure | Alert::InsufficientSecurity | Alert::ProtocolVersion),
        ) => {
            format!("it refused the TLS handshake ({alert:?}); it may want a `certificate`, or else {NEEDS}")
        }
        // rustls has no variant for it.
        Error::General(why) if why.starts_with("failed to parse") => {
            format!("the key is damaged or of a kind that is not supported, such as P-521; {KEYS}")
        }
        Error::InconsistentKeys(_) => "they do not belong together".into(),
        Error::AlertReceived(Alert::CertificateRequired) => {
            "it wants a certificate; set `certificate` and `key`".into()
        }
        Error::AlertReceived(Alert::CertificateExpired) => "it says that our `certificate` has expired".into(),
        // The second comes from a peer that trusts another authority of the same name.
        Error::AlertReceived(Alert::UnknownCA | Alert::DecryptError) => {
            "it does not trust the authority that signed our `certificate`".into()
        }
        Error::AlertReceived(Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate) => {
            "it does not accept our `certificate`; its own log may say why".into()
        }
        Error::InvalidMessage(_) => "what it sent is not TLS; check that both ends have TLS on".into(),
        other => format!("TLS failed: {other}"),
    }
}

fn explain_fault(fault: &Fault) -> String {
    let date =
        |time: &rustls::pki_types::UnixTime| jiff::Timestamp::from_second(time.as_secs() as i64).unwrap_or_default();
    match fault {
        Fault::ExpiredContext { not_after, .. } => format!("expired at {}", date(not_after)),
        Fault::NotValidYetContext { not_before, .. } => format!("is not valid before {}", date(not_before)),
        Fault::UnknownIssuer | Fault::BadSignature => "is not signed by a trusted authority".into(),
        Fault::Expired | Fault::NotValidYet => "is outside its dates".into(),
        Fault::UnsupportedSignatureAlgorithmContext { .. }
        | Fault::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            format!(
                "or its authority's has a key or signature that is not supported, such as P-521 or SHA-1; sign with \
                 SHA-256 or SHA-384, and {KEYS}"
            )
        }
        Fault::BadEncoding => "is malformed".into(),
        Fault::InvalidPurpose | Fault::InvalidPurposeContext { .. } => {
            "has an extendedKeyUsage that rules out this end of a connection".into()
        }
        Fault::NotValidForNameContext { expected, presented } if presented.is_empty() => {
            format!(
                "is not for {}: it has no subjectAltName; reissue it with one, or pin it with `fingerprints`",
                expected.to_str()
            )
        }
        Fault::NotValidForNameContext { expected, presented } => {
            let names: Vec<&str> = presented.iter().map(|name| bare_name(name)).collect();
            let names = names.join(", ").replace(char::is_control, "?");
            format!("is not for {}, but for {names}; see `name`", expected.to_str())
        }
        Fault::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "is marked as an authority's; reissue it with basicConstraints=CA:FALSE, or if it is self-signed, \
                 pin it with `fingerprints`"
                    .into()
            }
            Some(webpki::Error::UnsupportedCertVersion) => {
                "is not X.509 v3, and version 1 is not supported; reissue it with a subjectAltName, which makes it v3"
                    .into()
            }
            _ => format!("is refused: {}", other.0),
        },
        other => format!("is refused: {other}"),
    }
}

/// webpki writes a name as `DnsName("example.org")` or `IpAddress(192.0.2.1)`.
fn bare_name(name: &str) -> &str {
    name.split_once('(').map_or(name, |(_, inner)| inner.trim_matches(['"', ')']))
}
