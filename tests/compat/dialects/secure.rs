//! TLS and RELP, set up in rsyslog's words: each daemon plays each end with the same two configs.

use crate::harness::certificates::Authority;
use crate::harness::{Daemon, Peer, Sender, net, skip};

const COLLECTOR: &str = r#"
    global(DefaultNetstreamDriverCAFile="$DIR/ca.pem" DefaultNetstreamDriverCertFile="$DIR/server.pem"
           DefaultNetstreamDriverKeyFile="$DIR/server.key")
    module(load="imtcp" StreamDriver.Name="ossl" StreamDriver.Mode="1" StreamDriver.AuthMode="x509/name"
           PermittedPeer="client.test")
    module(load="imrelp")
    input(type="imtcp" address="127.0.0.1" port="$PORT_tls" name="tls")
    input(type="imrelp" address="127.0.0.1" port="$PORT_relp" name="relp")
    input(type="imrelp" address="127.0.0.1" port="$PORT_both" name="both" tls="on" tls.caCert="$DIR/ca.pem"
          tls.myCert="$DIR/server.pem" tls.myPrivKey="$DIR/server.key" tls.authMode="name" tls.permittedPeer="client.test")
    if $inputname == "tls" then $DIR/tls
    if $inputname == "relp" then $DIR/relp
    if $inputname == "both" then $DIR/both
"#;

const EDGE: &str = r#"
    $DefaultNetstreamDriver ossl
    $DefaultNetstreamDriverCAFile $DIR/ca.pem
    $DefaultNetstreamDriverCertFile $DIR/client.pem
    $DefaultNetstreamDriverKeyFile $DIR/client.key
    module(load="imptcp")
    module(load="omrelp")
    input(type="imptcp" address="127.0.0.1" port="$PORT_in")
    $ActionSendStreamDriverMode 1
    $ActionSendStreamDriverAuthMode x509/name
    $ActionSendStreamDriverPermittedPeer server.test
    user.* @@(o)127.0.0.1:$PORT_tls;RSYSLOG_ForwardFormat
    user.* :omrelp:127.0.0.1:$PORT_relp;RSYSLOG_ForwardFormat
    user.* action(type="omrelp" target="127.0.0.1" port="$PORT_both" tls="on" tls.caCert="$DIR/ca.pem"
                  tls.myCert="$DIR/client.pem" tls.myPrivKey="$DIR/client.key" tls.authMode="name" tls.permittedPeer="server.test")
"#;

fn every_way_delivers(ours: &str, theirs: &str) {
    if skip::without_peer(Peer::Rsyslog) {
        return;
    }
    let mut daemon = Daemon::prepare(ours);
    daemon.extra_args = vec!["--dialect".into(), "rsyslog".into()];
    Authority::with_usual_files(&daemon);
    daemon.launch();
    let _rsyslog = Peer::Rsyslog.start(&daemon, theirs);
    ["tls", "relp", "both", "in"].into_iter().for_each(|name| net::wait_for_tcp(daemon.port(name)));
    Sender::tcp(daemon.port("in")).send_raw("<14>2026-03-04T09:15:02.5+01:00 web1 app[7]: hello\n");
    for file in ["tls", "relp", "both"] {
        assert_eq!(daemon.wait_for_lines(file, 1), ["2026-03-04T09:15:02.5+01:00 web1 app[7]: hello"], "{file}");
    }
}

#[test]
fn imtcp_with_tls_and_imrelp_take_from_rsyslog() {
    every_way_delivers(COLLECTOR, EDGE);
}

#[test]
fn omfwd_with_tls_and_omrelp_deliver_to_rsyslog() {
    every_way_delivers(EDGE, COLLECTOR);
}
