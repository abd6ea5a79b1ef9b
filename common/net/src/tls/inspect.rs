//! Tries a plan's TLS files ahead of the processes that use them, for `--check` and for a reload.

use std::io;
use std::path::Path;

use anyhow::Result;
use ringlog_plan::{Plan, Source};
use rustls::sign::CertifiedKey;

use super::pem::{self, ReadFile};
use super::{provider, unless_mismatched};

/// A line for each input or output whose files cannot be used.
pub fn faults(plan: &Plan, read: &dyn Fn(&Path) -> io::Result<Vec<u8>>) -> Vec<String> {
    let read = |path: Option<&Path>| read(path.ok_or(io::ErrorKind::NotFound)?);
    let inputs = plan.inputs.iter().filter_map(|input| {
        let (Source::Tcp(listen) | Source::Relp(listen)) = &input.source else { return None };
        let tls = listen.tls.as_ref()?;
        let error = inspect(&read, tls.client_ca.as_deref(), Some((&tls.certificate, &tls.key)), true).err()?;
        Some(format!("input {}: {error:#}", input.name))
    });
    let outputs = plan.outputs.iter().filter_map(|output| {
        let (tls, for_rustls) = (output.to.needs().tls?, output.to.needs().uses_rustls);
        let authority = tls.ca.as_deref().filter(|_| tls.fingerprints.is_empty());
        let error = inspect(&read, authority, tls.certificate.as_deref().zip(tls.key.as_deref()), for_rustls).err()?;
        Some(format!("output {}: {error:#}", output.name))
    });
    inputs.chain(outputs).collect()
}

/// Kafka's files go to OpenSSL, which takes more kinds of key and certificate, so only their form is checked.
fn inspect(read: ReadFile, authority: Option<&Path>, own: Option<(&Path, &Path)>, for_rustls: bool) -> Result<()> {
    if authority.is_some() {
        let load = if for_rustls { pem::usable_authorities } else { pem::authorities };
        load(read, authority)?;
    }
    if let Some((certificate, key)) = own {
        let (chain, secret) = (pem::certificates(read, Some(certificate))?, pem::key(read, key)?);
        if for_rustls {
            unless_mismatched(CertifiedKey::from_der(chain, secret, &provider()), certificate, key)?;
        }
    }
    Ok(())
}
