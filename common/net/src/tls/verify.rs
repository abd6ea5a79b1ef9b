//! The checks of a peer's certificate that rustls lacks: pinned fingerprints, and a list of clients' names.

use std::sync::{Arc, Mutex};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use ringlog_plan::{TlsServer, parse_fingerprint};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError as Fault, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore};

use super::identity::{names, verified_name};

#[derive(Debug)]
pub struct Pins(Vec<Option<Vec<u8>>>);

#[derive(Debug)]
pub struct ClientCheck {
    authority: Option<Arc<dyn ClientCertVerifier>>,
    pins: Pins,
    settings: TlsServer,
    /// The name in the certificate that was just refused, which rustls's error has no room for.
    refused: Mutex<Option<String>>,
}

impl ClientCheck {
    pub(super) fn new(authority: Option<Arc<dyn ClientCertVerifier>>, settings: TlsServer) -> Self {
        ClientCheck { authority, pins: Pins::new(&settings.fingerprints), settings, refused: Mutex::default() }
    }

    /// For a client that an earlier check let in.
    pub fn recheck(&self, chain: &[CertificateDer]) -> Result<(), Error> {
        let (certificate, intermediates) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
        self.verify_client_cert(certificate, intermediates, UnixTime::now()).map(drop)
    }

    pub fn take_refused_name(&self) -> Option<String> {
        self.refused.lock().ok()?.take()
    }

    fn check(&self, certificate: &CertificateDer, issuers: &[CertificateDer], now: UnixTime) -> Result<(), Error> {
        if let Some(authority) = &self.authority {
            authority.verify_client_cert(certificate, issuers, now)?;
        }
        if self.authority.is_none() || !self.pins.0.is_empty() {
            self.pins.check(certificate, now)?;
        }
        if !self.settings.client_names.is_empty() && verified_name(certificate, &self.settings).is_none() {
            return Err(refusal("none of its names is in `client_names`".to_owned()));
        }
        Ok(())
    }
}

impl Pins {
    pub fn new(fingerprints: &[String]) -> Self {
        Pins(fingerprints.iter().map(|text| parse_fingerprint(text)).collect())
    }

    fn check(&self, certificate: &CertificateDer, now: UnixTime) -> Result<(), Error> {
        let digests = [&SHA256, &SHA1_FOR_LEGACY_USE_ONLY].map(|algorithm| digest(algorithm, certificate));
        if !self.0.iter().flatten().any(|pin| digests.iter().any(|digest| digest.as_ref() == pin)) {
            let pairs: String = digests[0].as_ref().iter().map(|byte| format!(":{byte:02X}")).collect();
            return Err(refusal(format!("SHA256{pairs} is not in `fingerprints`")));
        }
        // A pin stands in for the issuer, but not for the dates, which are checked before an issuer is looked for.
        let (parsed, nobody) = (certificate.try_into()?, RootCertStore::empty());
        match verify_server_cert_signed_by_trust_anchor(&parsed, &nobody, &[], now, algorithms().all) {
            Err(error @ Error::InvalidCertificate(Fault::ExpiredContext { .. } | Fault::NotValidYetContext { .. })) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}

/// Both of rustls's verifier traits ask how the peer proves that it has the certificate's key.
macro_rules! usual_signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signed, &algorithms())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signed, &algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
            algorithms().supported_schemes()
        }
    };
}

impl ServerCertVerifier for Pins {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(certificate, now).map(|()| ServerCertVerified::assertion())
    }

    usual_signature_checks!();
}

impl ClientCertVerifier for ClientCheck {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.authority.as_ref().map_or(&[], |authority| authority.root_hint_subjects())
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let outcome = self.check(certificate, intermediates, now);
        if let (Err(_), Ok(mut refused)) = (&outcome, self.refused.lock()) {
            *refused = names(certificate, false).into_iter().next();
        }
        outcome.map(|()| ClientCertVerified::assertion())
    }

    usual_signature_checks!();
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    super::provider().signature_verification_algorithms
}

fn refusal(why: String) -> Error {
    Fault::Other(OtherError(Arc::new(std::io::Error::other(why)))).into()
}
