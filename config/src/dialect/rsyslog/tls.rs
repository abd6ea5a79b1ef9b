//! The TLS settings of rsyslog's stream drivers and of RELP. Whichever library they name, rustls does the work.

use std::path::PathBuf;

use ringlog_plan::{TlsClient, TlsServer};

use super::params::{Param, Params};
use super::script::Script;
use crate::dialect::Translation;
use crate::error::Result;

const LIBRARY_SETTINGS: &str = "gnutlsprioritystring tls.prioritystring tls.tlscfgcmd tls.tlslib tls.dhbits tls.compression \
    streamdriver.permitexpiredcerts streamdriverpermitexpiredcerts streamdriver.checkextendedkeypurpose \
    streamdriver.tlsverifydepth";

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    Anyone,
    Authority,
    Name,
    Fingerprint,
}

/// What both kinds of module say, each in its own words.
pub(super) struct Tls<'a> {
    params: &'a Params,
    trust: Trust,
    peers: Vec<String>,
    ca: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

pub(super) fn of_driver<'a>(params: &'a Params, script: &Script, notes: &mut Translation) -> Result<Option<Tls<'a>>> {
    let either =
        |suffix| params.get(&format!("streamDriver{suffix}")).or(params.get(&format!("streamDriver.{suffix}")));
    let file = |kind: &str| {
        let default = script.globals.text(&format!("defaultNetstreamDriver{kind}File"));
        params.text(&format!("streamDriver.{kind}File")).or(default).map(PathBuf::from)
    };
    params.get("streamDriver").or(params.get("streamDriver.name"));
    params.get("streamDriver.prioritizeSAN");
    let lists = [params.texts("streamDriverPermittedPeers"), params.texts("permittedPeer")].concat();
    let peers = lists.iter().flat_map(|list| list.split(',')).map(|peer| peer.trim().to_owned()).collect();
    let trust = trust(either("AuthMode"), Trust::Name)?;
    let settings = Tls { params, trust, peers, ca: file("CA"), certificate: file("Cert"), key: file("Key") };
    note_library_settings(params, notes);
    match either("Mode") {
        Some(mode) if mode.text() == "1" => Ok(Some(settings)),
        Some(mode) if mode.text() != "0" => Err(mode.bad_value("write 1 for TLS, or 0 for plain TCP")),
        _ => Ok(None),
    }
}

pub(super) fn of_relp<'a>(params: &'a Params, notes: &mut Translation) -> Result<Option<Tls<'a>>> {
    let file = |name| params.text(name).map(PathBuf::from);
    let (trust, peers) = (trust(params.get("tls.authMode"), Trust::Anyone)?, params.texts("tls.permittedPeer"));
    let (ca, certificate, key) = (file("tls.caCert"), file("tls.myCert"), file("tls.myPrivKey"));
    note_library_settings(params, notes);
    Ok(params.is_on("tls")?.then_some(Tls { params, trust, peers, ca, certificate, key }))
}

fn note_library_settings(params: &Params, notes: &mut Translation) {
    for param in params.list.iter().filter(|param| param.is_among(LIBRARY_SETTINGS)) {
        params.note(&param.name, "TLS is always 1.2 or 1.3, with rustls's ciphers and checks", notes);
    }
}

fn trust(mode: Option<&Param>, default: Trust) -> Result<Trust> {
    let Some(mode) = mode else { return Ok(default) };
    match mode.text().to_ascii_lowercase().trim_start_matches("x509/") {
        "anon" => Ok(Trust::Anyone),
        "certvalid" => Ok(Trust::Authority),
        "name" => Ok(Trust::Name),
        "fingerprint" => Ok(Trust::Fingerprint),
        _ => Err(mode.bad_value("use anon, x509/certvalid, x509/name or x509/fingerprint")),
    }
}

impl Tls<'_> {
    pub fn server(self) -> Result<TlsServer> {
        let refuse = |fault: &str, hint: &str| Err(self.params.origin.refuse(fault, hint));
        let (Some(certificate), Some(key)) = (self.certificate.clone(), self.key.clone()) else {
            return refuse("TLS without a certificate is not supported", "give this input a certificate and its key");
        };
        let needs_authority = matches!(self.trust, Trust::Authority | Trust::Name);
        if needs_authority && self.ca.is_none() {
            return refuse("no authority vouches for this input's clients", "give a CA file, or the auth mode anon");
        }
        if matches!(self.trust, Trust::Name | Trust::Fingerprint) && self.peers.is_empty() {
            let hint = "list the permitted peers, or use the auth mode x509/certvalid";
            return refuse("this input permits no peer", hint);
        }
        let (client_names, fingerprints) = (self.peers_for(Trust::Name), self.peers_for(Trust::Fingerprint));
        let match_common_name = !client_names.is_empty() && !self.params.is_on("streamDriver.prioritizeSAN")?;
        let client_ca = self.ca.filter(|_| needs_authority);
        Ok(TlsServer { certificate, key, client_ca, client_names, match_common_name, fingerprints })
    }

    pub fn client(self, notes: &mut Translation) -> Result<TlsClient> {
        let (origin, target) = (&self.params.origin, self.params.required("target")?.text());
        let is_target = |peer: &String| glob::Pattern::new(peer).is_ok_and(|peer| peer.matches(target));
        let name = match self.peers_for(Trust::Name).as_slice() {
            peers if peers.is_empty() || peers.iter().any(is_target) => None,
            [only] if !only.contains('*') => Some(only.clone()),
            _ => {
                let fault = format!("none of the permitted peers is the target {target:?}");
                return Err(origin.refuse(fault, "permit the one name that this server's certificate carries"));
            }
        };
        if self.trust == Trust::Fingerprint && self.peers.is_empty() {
            return Err(origin.refuse("this action permits no peer", "list the server's fingerprint"));
        }
        if matches!(self.trust, Trust::Anyone | Trust::Authority) {
            let note = format!("the server is always verified, so its certificate must be valid for {target:?}");
            notes.note(origin, note);
        }
        if self.trust == Trust::Name {
            notes.note(
                origin,
                "the server's name must be among its certificate's DNS names; a common name is not enough",
            );
        }
        let fingerprints = self.peers_for(Trust::Fingerprint);
        let ca = self.ca.filter(|_| fingerprints.is_empty());
        Ok(TlsClient { ca, name, fingerprints, certificate: self.certificate, key: self.key })
    }

    fn peers_for(&self, trust: Trust) -> Vec<String> {
        if self.trust == trust { self.peers.clone() } else { Vec::new() }
    }
}
