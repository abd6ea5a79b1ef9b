//! Certificates and keys, from the bytes of PEM files.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, alg_id};

/// Gives the bytes of a file. No path stands for the system's authorities.
pub type ReadFile<'a> = &'a dyn Fn(Option<&Path>) -> io::Result<Vec<u8>>;

pub fn certificates(read: ReadFile, path: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&text(read, path)?).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.with_context(|| format!("{} holds no whole PEM certificate", describe(path)))
}

pub fn key(read: ReadFile, path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&text(read, Some(path))?)
        .map_err(|_| anyhow!("{} holds no private key in PEM form without a passphrase", path.display()))
}

pub fn authorities(read: ReadFile, path: Option<&Path>) -> Result<Arc<RootCertStore>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates(read, path)?);
    ensure!(!store.is_empty(), "no certificate in {} can be read", describe(path));
    Ok(Arc::new(store))
}

/// Likewise for rustls, with which an authority that has a P-521 key can vouch for nobody.
pub fn usable_authorities(read: ReadFile, path: Option<&Path>) -> Result<Arc<RootCertStore>> {
    let store = authorities(read, path)?;
    let is_p521 = |key: &[u8]| memchr::memmem::find(key, &alg_id::ECDSA_P521).is_some();
    let is_usable = !store.roots.iter().all(|root| is_p521(&root.subject_public_key_info));
    ensure!(is_usable, "the authority in {} has a P-521 key, which is not supported; {}", describe(path), super::KEYS);
    Ok(store)
}

fn text(read: ReadFile, path: Option<&Path>) -> Result<Vec<u8>> {
    let text = read(path).map_err(|error| anyhow!("cannot read {}: {error}", describe(path)))?;
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
}

fn describe(path: Option<&Path>) -> String {
    path.map_or("the system's authorities".to_owned(), |path| path.display().to_string())
}
