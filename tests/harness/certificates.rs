//! A throwaway certificate authority, whose files are in a test's directory.

use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConnection, StreamOwned};

use super::Scratch;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes `NAME.pem`.
    pub fn new(scratch: &Scratch, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        scratch.write(&format!("{name}.pem"), &issuer.pem());
        Authority(issuer)
    }

    /// Writes `ca.pem`, and files for `server.test` and `client.test`.
    pub fn with_usual_files(scratch: &Scratch) -> Self {
        let authority = Authority::new(scratch, "ca");
        authority.issue(scratch, "server", |_| {});
        authority.issue(scratch, "client", |_| {});
        authority
    }

    /// Writes `NAME.pem` and `NAME.key` for the host `NAME.test`, and returns the fingerprint.
    pub fn issue(&self, scratch: &Scratch, name: &str, change: impl FnOnce(&mut CertificateParams)) -> String {
        let (host, key) = (format!("{name}.test"), KeyPair::generate().unwrap());
        let mut params = CertificateParams::new([host.clone()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, host);
        params.is_ca = IsCa::ExplicitNoCa;
        change(&mut params);
        let certificate = params.signed_by(&key, &self.0).unwrap();
        scratch.write(&format!("{name}.pem"), &certificate.pem());
        scratch.write(&format!("{name}.key"), &key.serialize_pem());
        let digest = ring::digest::digest(&ring::digest::SHA256, certificate.der());
        digest.as_ref().iter().fold("SHA256".to_owned(), |text, byte| format!("{text}:{byte:02X}"))
    }
}

/// A session with the server of [`Authority::with_usual_files`].
pub fn tls_client(scratch: &Scratch, stream: TcpStream) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(scratch.path("ca.pem")).unwrap()).unwrap();
    #[expect(deprecated, reason = "it is the provider that the daemon has")]
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let settings = builder.with_root_certificates(roots).with_no_client_auth();
    let session = ClientConnection::new(Arc::new(settings), "server.test".try_into().unwrap()).unwrap();
    StreamOwned::new(session, stream)
}
