//! The option `tls()` of network drivers.

use std::path::PathBuf;

use ringlog_plan::{TlsClient, TlsServer};

use super::Compiler;
use super::options::{Named, Options};
use super::tokens::keyword;
use crate::error::Result;

const SYSTEM_DIRECTORIES: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];
/// rustls has only TLS 1.2 and 1.3, with ciphers that are all sound.
const TUNING: &str = "cipher-suite ssl-options ecdh-curve-list dhparam-file sigalgs client-sigalgs sni allow-compress";

impl Compiler<'_> {
    pub fn tls_server(&mut self, option: &Named) -> Result<TlsServer> {
        let tls = option.options()?;
        let (Some(certificate), Some(key)) = (tls.text("cert-file")?, tls.text("key-file")?) else {
            return Err(option.refuse("a `cert-file` and a `key-file`"));
        };
        let (fingerprints, mode) = (fingerprints(&tls)?, peer_verify(&tls)?);
        let client_ca = match mode.as_str() {
            "required-trusted" => {
                Some(self.authority(&tls)?.ok_or_else(|| option.refuse("a `ca-file` to check clients with"))?)
            }
            "required-untrusted" if fingerprints.is_empty() => {
                let hint = "use `required-trusted` with a `ca-file`, list `trusted-keys`, or use `optional-untrusted`";
                return Err(tls.origin.refuse("`peer-verify(required-untrusted)` would admit any certificate", hint));
            }
            _ => {
                tls.all("ca-file ca-dir");
                (mode == "optional-trusted")
                    .then(|| self.translation.note(tls.origin, "no client is asked for a certificate"));
                None
            }
        };
        tls.finish(TUNING, self.translation)?;
        Ok(TlsServer {
            certificate: certificate.into(),
            key: key.into(),
            client_ca,
            fingerprints,
            ..TlsServer::default()
        })
    }

    pub fn tls_client(&mut self, option: &Named) -> Result<TlsClient> {
        let tls = option.options()?;
        let settings = self.tls_settings(&tls)?;
        tls.finish(TUNING, self.translation).map(|()| settings)
    }

    /// Those of a client.
    pub fn tls_settings(&mut self, tls: &Options) -> Result<TlsClient> {
        if peer_verify(tls)?.ends_with("untrusted") {
            let difference =
                "the server's certificate is always verified; if it is self-signed, name it in `trusted-keys`";
            self.translation.note(tls.origin, difference);
        }
        let [certificate, key] = [tls.text("cert-file")?, tls.text("key-file")?].map(|path| path.map(PathBuf::from));
        let fingerprints = fingerprints(tls)?;
        let ca = self.authority(tls)?.filter(|_| fingerprints.is_empty());
        Ok(TlsClient { ca, certificate, key, fingerprints, name: None })
    }

    /// None stands for the system's. Of a directory, OpenSSL reads only the names that `openssl rehash` has made.
    fn authority(&mut self, tls: &Options) -> Result<Option<PathBuf>> {
        let (file, directory) = (tls.text("ca-file")?, tls.get("ca-dir"));
        let Some(option) = directory.filter(|_| file.is_none()) else { return Ok(file.map(PathBuf::from)) };
        let directory = option.text()?.trim_end_matches('/');
        if SYSTEM_DIRECTORIES.contains(&directory) {
            return Ok(None);
        }
        let mut includes = crate::dialect::Includes::below(&tls.origin.file, &self.translation.opener);
        let pattern = format!("{}/????????.[0-9]", glob::Pattern::escape(directory));
        match <[PathBuf; 1]>::try_from(includes.expand(&pattern, true, &option.token.origin)?) {
            Ok([only]) => Ok(Some(only)),
            Err(found) => {
                let fault =
                    format!("{directory} has {} certificates with a hash for a name, and one is needed", found.len());
                Err(option
                    .token
                    .origin
                    .refuse(fault, "put the authorities into one file, and name that with `ca-file`"))
            }
        }
    }
}

fn fingerprints(tls: &Options) -> Result<Vec<String>> {
    Ok(tls.get("trusted-keys").map(Named::texts).transpose()?.into_iter().flatten().map(str::to_owned).collect())
}

fn peer_verify(tls: &Options) -> Result<String> {
    let Some(option) = tls.get("peer-verify") else { return Ok("required-trusted".to_owned()) };
    let mode = keyword(option.text()?);
    Ok(match mode.split_once('-') {
        Some(("required" | "optional", "trusted" | "untrusted")) => mode,
        _ if mode == "none" || !option.is_on()? => "optional-untrusted".to_owned(),
        _ => "required-trusted".to_owned(),
    })
}
