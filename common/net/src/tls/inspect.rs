//! Tries a plan's TLS files ahead of the processes that use them, for `--check` and for a reload.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ringlog_plan::{Plan, Source as Input};
use rustls::sign::CertifiedKey;

use super::{pem, provider, unless_mismatched};

/// The files of one input or output.
struct Files<'a> {
    owner: String,
    authority: Option<&'a PathBuf>,
    certificate_and_key: Option<(&'a PathBuf, &'a PathBuf)>,
    /// Kafka's go to OpenSSL, which takes more kinds of key and certificate, so only their form is checked.
    for_rustls: bool,
}

/// A line for each input or output whose files cannot be used.
pub fn faults(plan: &Plan, read: &dyn Fn(&Path) -> io::Result<Vec<u8>>) -> Vec<String> {
    let read = |path: Option<&Path>| read(path.ok_or(io::ErrorKind::NotFound)?);
    let fault = |files: &Files| files.inspect(&read).err().map(|error| format!("{}: {error:#}", files.owner));
    files_of(plan).iter().filter_map(fault).collect()
}

fn files_of(plan: &Plan) -> Vec<Files<'_>> {
    let inputs = plan.inputs.iter().filter_map(|input| {
        let (Input::Tcp(listen) | Input::Relp(listen)) = &input.source else { return None };
        let tls = listen.tls.as_ref()?;
        Some(Files {
            owner: format!("input {}", input.name),
            authority: tls.client_ca.as_ref(),
            certificate_and_key: Some((&tls.certificate, &tls.key)),
            for_rustls: true,
        })
    });
    let outputs = plan.outputs.iter().filter_map(|output| {
        let (tls, for_rustls) = (output.to.needs().tls?, output.to.needs().uses_rustls);
        Some(Files {
            owner: format!("output {}", output.name),
            authority: tls.ca.as_ref().filter(|_| tls.fingerprints.is_empty()),
            certificate_and_key: tls.certificate.as_ref().zip(tls.key.as_ref()),
            for_rustls,
        })
    });
    inputs.chain(outputs).collect()
}

impl Files<'_> {
    fn inspect(&self, read: &dyn Fn(Option<&Path>) -> io::Result<Vec<u8>>) -> Result<()> {
        if let Some(path) = self.authority {
            let load = if self.for_rustls { pem::usable_authorities } else { pem::authorities };
            load(read, Some(path))?;
        }
        if let Some((certificate, key)) = self.certificate_and_key {
            let (chain, secret) = (pem::certificates(read, Some(certificate))?, pem::key(read, key)?);
            if self.for_rustls {
                unless_mismatched(CertifiedKey::from_der(chain, secret, &provider()), certificate, key)?;
            }
        }
        Ok(())
    }
}
