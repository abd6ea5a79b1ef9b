//! Real rsyslog and syslog-ng at the other end, receiving from ringlogd and sending to it.

use crate::harness::certificates::Authority;
use crate::harness::relaying::{config, sender};
use crate::harness::{Daemon, Peer, Sender, net, skip};

const RELAY_TLS: &str =
    r#"tls: (ca: "$DIR/ca.pem", name: "server.test", certificate: "$DIR/client.pem", key: "$DIR/client.key")"#;
const INPUT_TLS: &str = r#"tls: (certificate: "$DIR/server.pem", key: "$DIR/server.key", client_ca: "$DIR/ca.pem")"#;

/// Few enough for the smallest UDP receive buffer, or else enough for many windows and TLS records.
fn count_for(kind: &str) -> u64 {
    if kind == "Udp" { 100 } else { 3000 }
}

/// `listening` makes the peer take `$PORT_far` as the source `in`.
#[track_caller]
fn receives(peer: Peer, kind: &str, keys: &str, listening: &str) {
    if skip::without_peer(peer) {
        return;
    }
    let mut daemon = Daemon::prepare(&config(&format!(r#"{kind}(address: "127.0.0.1:$PORT_far", {keys})"#)));
    Authority::with_usual_files(&daemon);
    let writing = match peer {
        Peer::Rsyslog => r#"local0.* action(type="omfile" file="$DIR/got")"#,
        Peer::SyslogNg => r#"log { source(in); destination { file("$DIR/got"); }; flags(flow-control); };"#,
    };
    let _peer = peer.start(&daemon, &format!("{listening}\n{writing}"));
    (if kind == "Udp" { net::wait_for_udp } else { net::wait_for_tcp })(daemon.port("far"));
    daemon.launch();
    daemon.expect_exactly("got", &[sender(&daemon).send(count_for(kind))]);
    assert!(daemon.lines("got")[0].contains(" origin numbered[812]"), "{}", daemon.lines("got")[0]);
}

/// `sending` is the peer's action or destination for `$PORT_far`.
#[track_caller]
fn sends(peer: Peer, kind: &str, keys: &str, sending: &str) {
    if skip::without_peer(peer) {
        return;
    }
    let mut daemon = Daemon::prepare(&format!(
        r#"(
            inputs: {{"in": {kind}(listen: "127.0.0.1:$PORT_far", {keys})}},
            outputs: {{"got": (from: ["in"], to: File(path: "$DIR/got"), format: Json)}},
        )"#
    ));
    // syslog-ng checks the certificate against the address that it was given.
    let address = rcgen::SanType::IpAddress([127, 0, 0, 1].into());
    Authority::with_usual_files(&daemon).issue(&daemon, "server", |params| params.subject_alt_names.push(address));
    daemon.launch();
    let peer_config = match peer {
        Peer::Rsyslog => {
            format!(
                r#"{ONE_THREAD} module(load="imptcp") input(type="imptcp" address="127.0.0.1" port="$PORT_in")
            {sending}"#
            )
        }
        Peer::SyslogNg => format!(
            r#"options {{ keep-hostname(yes); use-dns(no); }};
            log {{ source {{ network(ip("127.0.0.1") port($PORT_in)); }}; destination {{ {sending}; }}; flags(flow-control); }};"#
        ),
    };
    let _peer = peer.start(&daemon, &peer_config);
    net::wait_for_tcp(daemon.port("in"));
    daemon.expect_exactly("got", &[Sender::tcp(daemon.port("in")).send(count_for(kind))]);
    let first = &daemon.wait_for_json("got", 1)[0];
    assert_eq!((first["host"].as_str(), first["app"].as_str()), (Some("origin"), Some("numbered")));
    assert_eq!(first["peer_name"].as_str(), (!keys.is_empty()).then_some("client.test"));
}

/// Several would reorder the messages.
const ONE_THREAD: &str = r#"main_queue(queue.workerThreads="1")"#;

fn rsyslog_input(module: &str, module_keys: &str, keys: &str) -> String {
    format!(
        r#"{ONE_THREAD} module(load="{module}" {module_keys}) input(type="{module}" address="127.0.0.1" port="$PORT_far" {keys})"#
    )
}

fn rsyslog_action(module: &str, keys: &str) -> String {
    format!(r#"local0.* action(type="{module}" target="127.0.0.1" port="$PORT_far" {keys})"#)
}

fn rsyslog_tls_files(name: &str) -> String {
    format!(
        r#"global(defaultNetstreamDriver="ossl" defaultNetstreamDriverCAFile="$DIR/ca.pem"
            defaultNetstreamDriverCertFile="$DIR/{name}.pem" defaultNetstreamDriverKeyFile="$DIR/{name}.key")"#
    )
}

fn relp_tls(name: &str, peer: &str) -> String {
    format!(
        r#"tls="on" tls.caCert="$DIR/ca.pem" tls.myCert="$DIR/{name}.pem" tls.myPrivKey="$DIR/{name}.key"
            tls.authMode="name" tls.permittedPeer="{peer}.test""#
    )
}

fn syslog_ng_tls(name: &str) -> String {
    format!(r#"transport("tls") tls(ca-file("$DIR/ca.pem") cert-file("$DIR/{name}.pem") key-file("$DIR/{name}.key"))"#)
}

#[test]
fn rsyslog_receives_udp_and_tcp_in_both_framings() {
    receives(Peer::Rsyslog, "Udp", "", &rsyslog_input("imudp", "", ""));
    for framing in ["framing: Lines", "framing: OctetCounted"] {
        receives(Peer::Rsyslog, "Tcp", framing, &rsyslog_input("imtcp", "", ""));
    }
}

#[test]
fn rsyslog_sends_udp_and_tcp_in_both_framings() {
    sends(Peer::Rsyslog, "Udp", "", &rsyslog_action("omfwd", ""));
    for framing in ["traditional", "octet-counted"] {
        sends(
            Peer::Rsyslog,
            "Tcp",
            "",
            &rsyslog_action("omfwd", &format!(r#"protocol="tcp" TCP_Framing="{framing}""#)),
        );
    }
}

#[test]
fn rsyslog_receives_and_sends_tls() {
    let server = r#"StreamDriver.Mode="1" StreamDriver.AuthMode="x509/name" PermittedPeer="client.test""#;
    let keys = format!("framing: OctetCounted, {RELAY_TLS}");
    receives(Peer::Rsyslog, "Tcp", &keys, &(rsyslog_tls_files("server") + &rsyslog_input("imtcp", server, "")));
    let client = r#"protocol="tcp" StreamDriverMode="1" StreamDriverAuthMode="x509/name" StreamDriverPermittedPeers="server.test""#;
    sends(Peer::Rsyslog, "Tcp", INPUT_TLS, &(rsyslog_tls_files("client") + "\n" + &rsyslog_action("omfwd", client)));
}

#[test]
fn rsyslog_receives_and_sends_relp() {
    receives(Peer::Rsyslog, "Relp", "", &rsyslog_input("imrelp", "", ""));
    sends(Peer::Rsyslog, "Relp", "", &format!("module(load=\"omrelp\")\n{}", rsyslog_action("omrelp", "")));
}

#[test]
fn rsyslog_receives_and_sends_relp_over_tls() {
    let library = r#"tls.tlsLib="openssl""#;
    receives(Peer::Rsyslog, "Relp", RELAY_TLS, &rsyslog_input("imrelp", library, &relp_tls("server", "client")));
    let action = rsyslog_action("omrelp", &relp_tls("client", "server"));
    sends(Peer::Rsyslog, "Relp", INPUT_TLS, &format!("module(load=\"omrelp\" {library})\n{action}"));
}

#[test]
fn syslog_ng_receives_udp_tcp_and_tls() {
    let source = |driver: &str, keys: &str| {
        format!(r#"source in {{ {driver}(ip("127.0.0.1") port($PORT_far) keep-hostname(yes) use-dns(no) {keys}); }};"#)
    };
    receives(Peer::SyslogNg, "Udp", "", &source("syslog", r#"transport("udp")"#));
    receives(Peer::SyslogNg, "Tcp", "", &source("network", "flags(syslog-protocol)"));
    receives(Peer::SyslogNg, "Tcp", "framing: OctetCounted", &source("syslog", ""));
    receives(
        Peer::SyslogNg,
        "Tcp",
        &format!("framing: OctetCounted, {RELAY_TLS}"),
        &source("syslog", &syslog_ng_tls("server")),
    );
}

#[test]
fn syslog_ng_sends_udp_tcp_and_tls() {
    let to = |driver: &str, keys: &str| format!(r#"{driver}("127.0.0.1" port($PORT_far) {keys})"#);
    sends(Peer::SyslogNg, "Udp", "", &to("network", r#"transport("udp")"#));
    sends(Peer::SyslogNg, "Tcp", "", &to("network", ""));
    sends(Peer::SyslogNg, "Tcp", "", &to("syslog", ""));
    sends(Peer::SyslogNg, "Tcp", INPUT_TLS, &to("syslog", &syslog_ng_tls("client")));
}
