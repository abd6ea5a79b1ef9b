//! TLS connections to one file. The traffic is encrypted beforehand, so that the senders leave the cores alone.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::bench::Bench;
use crate::configs::{SYSLOG_NG_OPTIONS, rsyslog_preamble};
use crate::contender::Contender;
use crate::harness::certificates::Authority;
use crate::harness::{Numbered, Scratch, Sent, TIMEOUT, net, retry_interrupted};
use crate::meter;
use crate::table::Table;

const CONNECTIONS: u64 = 4;

pub fn run(bench: &Bench) -> Table {
    let make = |_| {
        let mut series = Numbered::default();
        (series.lines(bench.scaled(2_000_000).div_ceil(CONNECTIONS)), series.sent())
    };
    let (texts, sent): (Vec<Vec<u8>>, Vec<Sent>) = (0..CONNECTIONS).map(make).unzip();
    bench.compare(|contender| {
        let scratch = Scratch::new();
        Authority::with_usual_files(&scratch);
        let running = contender.start(scratch, &config(contender));
        net::wait_for_tcp(running.port("in"));
        let connections: Vec<_> = texts.iter().map(|text| connect_and_encrypt(&running, text)).collect();
        let send = || {
            thread::scope(|scope| {
                for (stream, records) in &connections {
                    scope.spawn(move || (&*stream).write_all(records).expect("the contender should keep reading"));
                }
            })
        };
        meter::deliver(&running, &[("out".into(), sent.clone())], send).outcome()
    })
}

fn connect_and_encrypt(scratch: &Scratch, text: &[u8]) -> (TcpStream, Vec<u8>) {
    let mut authorities = RootCertStore::empty();
    authorities.add(CertificateDer::from_pem_file(scratch.path("ca.pem")).unwrap()).unwrap();
    #[expect(deprecated, reason = "it is the provider that the daemon has")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(authorities);
    let mut tls =
        ClientConnection::new(Arc::new(builder.with_no_client_auth()), "server.test".try_into().unwrap()).unwrap();
    let mut stream = TcpStream::connect(net::loopback(scratch.port("in"))).unwrap();
    stream.set_write_timeout(Some(TIMEOUT)).unwrap();
    retry_interrupted(|| tls.complete_io(&mut stream)).unwrap();

    let mut records = Vec::new();
    for piece in text.chunks(16 << 10) {
        tls.writer().write_all(piece).unwrap();
        while tls.wants_write() {
            tls.write_tls(&mut records).unwrap();
        }
    }
    (stream, records)
}

fn config(contender: Contender) -> String {
    match contender {
        Contender::Ringlogd => r#"(
            inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in", tls: (certificate: "$DIR/server.pem", key: "$DIR/server.key"))},
            outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"), format: Traditional)},
        )"#
        .into(),
        Contender::Rsyslog { threads } => {
            rsyslog_preamble(threads)
                + r#"global(defaultNetstreamDriver="ossl" defaultNetstreamDriverCAFile="$DIR/ca.pem"
                    defaultNetstreamDriverCertFile="$DIR/server.pem" defaultNetstreamDriverKeyFile="$DIR/server.key")
                module(load="imtcp" StreamDriver.Mode="1" StreamDriver.AuthMode="anon")
                input(type="imtcp" address="127.0.0.1" port="$PORT_in")
                action(type="omfile" file="$DIR/out" template="RSYSLOG_TraditionalFileFormat" ioBufferSize="256k")"#
        }
        Contender::SyslogNg => {
            SYSLOG_NG_OPTIONS.to_owned()
                + r#"log {
                    source { network(ip("127.0.0.1") port($PORT_in) log-fetch-limit(1000) log-iw-size(160000) transport("tls")
                        tls(cert-file("$DIR/server.pem") key-file("$DIR/server.key") peer-verify(optional-untrusted))); };
                    destination { file("$DIR/out"); };
                    flags(flow-control);
                };"#
        }
    }
}
