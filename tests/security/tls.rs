//! TLS between the relays and the inputs of two daemons, and what each end refuses.

use std::io::Write;
use std::net::TcpStream;

use crate::harness::certificates::Authority;
use crate::harness::relaying::{config, reload, send_through, sender, wait_for_error, wait_for_state};
use crate::harness::usual::MORE_THAN_THE_RINGS;
use crate::harness::{Daemon, Load, Process, Scratch, Sender, procfs, run, skip, wait_until};

const TRUSTING: &str = r#"ca: "$DIR/ca.pem", name: "server.test","#;
const CLIENT_CA: &str = r#"client_ca: "$DIR/ca.pem","#;

fn own(name: &str) -> String {
    format!(r#"certificate: "$DIR/{name}.pem", key: "$DIR/{name}.key","#)
}

fn expire(params: &mut rcgen::CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

/// A collector and the certificates, which are all in its directory. It files each verified name's lines apart.
struct Site {
    collector: Daemon,
    authority: Authority,
    kind: &'static str,
}

impl Site {
    fn new(kind: &'static str) -> Self {
        let scratch = Scratch::new();
        Site { authority: Authority::with_usual_files(&scratch), collector: Daemon::prepare_in(scratch, ""), kind }
    }

    fn collector_config(&self, tls: &str) -> String {
        format!(
            r#"(
                inputs: {{"in": {}(listen: "127.0.0.1:$PORT_far", tls: ({tls}))}},
                outputs: {{
                    "out": (from: ["in"], to: File(path: "$DIR/out")),
                    "named": (from: ["in"], when: Contains(PeerName, "."), to: File(path: "$DIR/by/{{peer_name}}")),
                }},
            )"#,
            self.kind
        )
    }

    fn listen(&mut self, tls: &str) {
        self.collector.set_config(&self.collector_config(tls));
        self.collector.launch();
    }

    fn prepare_edge(&self, tls: &str) -> Daemon {
        let to = format!(r#"{}(address: "127.0.0.1:$PORT_far", tls: ({tls}))"#, self.kind);
        Daemon::prepare(&config(&self.collector.expand(&to)))
    }

    fn edge(&self, tls: &str) -> Daemon {
        let mut edge = self.prepare_edge(tls);
        edge.launch();
        edge
    }

    #[track_caller]
    fn expect_delivery(&self, edge: &Daemon) {
        let counts = self.collector.wait_for_all("out", &[sender(edge).send(100)]);
        assert_eq!((counts.repeated, counts.damaged), (0, 0));
    }

    /// Asserts that the edge keeps its lines, and that one of the two says why.
    #[track_caller]
    fn expect_refusal(&self, tls: &str, reason: &str) {
        let edge = self.edge(tls);
        let sent = send_through(&edge, &mut sender(&edge), 10);
        wait_for_state(&edge, "unreachable");
        wait_until(reason, || (edge.stderr() + &self.collector.stderr()).contains(reason));
        assert_eq!(self.collector.counts("out", &[sent]).delivered, 0);
    }
}

#[test]
fn tcp_and_relp_deliver_over_tls_under_the_verified_name() {
    for kind in ["Tcp", "Relp"] {
        let mut site = Site::new(kind);
        site.listen(&format!(r#"{}{CLIENT_CA} client_names: ["*.TEST"]"#, own("server")));
        let mut edge = site.edge(&format!("{TRUSTING}{}", own("client")));
        let first = send_through(&edge, &mut sender(&edge), MORE_THAN_THE_RINGS);
        edge.restart();
        site.collector.expect_exactly("by/client.test", &[first, sender(&edge).send(10)]);
    }
}

#[test]
fn relay_refuses_a_wrong_expired_or_unknown_server() {
    let mut site = Site::new("Tcp");
    Authority::new(&site.collector, "other");
    site.listen(&own("server"));
    site.expect_refusal(r#"ca: "$DIR/ca.pem""#, "is not for 127.0.0.1, but for server.test;");
    site.expect_refusal(r#"ca: "$DIR/other.pem", name: "server.test""#, "not signed by a trusted authority");
    site.expect_refusal(&format!(r#"fingerprints: ["{}"]"#, "00".repeat(32)), "is not in `fingerprints`");
    let pin = site.authority.issue(&site.collector, "server", expire);
    site.collector.restart();
    site.expect_refusal(TRUSTING, "expired at 2001-01-01");
    site.expect_refusal(&format!("fingerprints: [{pin:?}]"), "expired at 2001-01-01");
}

#[test]
fn input_refuses_a_missing_expired_unknown_or_unlisted_client() {
    for kind in ["Tcp", "Relp"] {
        let mut site = Site::new(kind);
        site.authority.issue(&site.collector, "old", expire);
        site.authority.issue(&site.collector, "unlisted", |_| {});
        Authority::new(&site.collector, "other").issue(&site.collector, "foreign", |_| {});
        site.listen(&format!(
            r#"{}{CLIENT_CA} client_names: ["client.test", "old.test", "foreign.test"]"#,
            own("server")
        ));
        site.expect_refusal(TRUSTING, "showed no certificate");
        for (name, reason) in
            [("old", r#"for "old.test" expired at"#), ("foreign", "not signed by"), ("unlisted", "unlisted.test")]
        {
            site.expect_refusal(&format!("{TRUSTING}{}", own(name)), reason);
        }
    }
}

#[test]
fn fingerprints_stand_in_for_an_authority_and_a_common_name_for_a_dns_name() {
    let mut site = Site::new("Tcp");
    let server_pin = site.authority.issue(&site.collector, "server", |_| {});
    let client_pin = site.authority.issue(&site.collector, "pinned", |params| params.subject_alt_names.clear());
    site.listen(&format!("{} fingerprints: [{client_pin:?}]", own("server")));
    let pinning = format!("fingerprints: [{:?}],", server_pin[7..].to_lowercase().replace(':', ""));
    site.expect_refusal(&format!("{pinning}{}", own("client")), "is not in `fingerprints`");
    let edge = site.edge(&format!("{pinning}{}", own("pinned")));
    site.collector.expect_exactly("by/pinned.test", &[sender(&edge).send(100)]);
}

#[test]
fn malformed_fingerprint_is_refused_with_the_config() {
    let edge = Site::new("Tcp").prepare_edge(r#"fingerprints: ["SHA256:12:34"]"#);
    let checked = crate::harness::run(edge.command().arg("--check"));
    assert!(checked.code == 78 && checked.stderr.contains("not a SHA-256 or SHA-1 fingerprint"), "{checked:?}");
}

#[test]
fn systems_authorities_are_the_default() {
    let mut site = Site::new("Tcp");
    site.listen(&own("server"));
    let mut edge = site.prepare_edge(r#"name: "server.test""#);
    edge.environment.push(("SSL_CERT_FILE".into(), site.collector.path("ca.pem").into()));
    edge.launch();
    site.expect_delivery(&edge);
}

#[test]
fn hang_up_takes_new_certificates_at_both_ends_and_keeps_the_old_for_bad_ones() {
    let mut site = Site::new("Tcp");
    site.listen(&own("server"));
    let connected = site.edge(TRUSTING);
    site.expect_delivery(&connected);

    site.collector.write("server.pem", "half a file");
    site.collector.hang_up();
    assert!(site.collector.wait_for_stderr("stay in force").contains("server.pem"));
    site.expect_delivery(&site.edge(TRUSTING));

    Authority::new(&site.collector, "next").issue(&site.collector, "server", |_| {});
    site.collector.hang_up();
    site.expect_delivery(&site.edge(r#"ca: "$DIR/next.pem", name: "server.test""#));
    site.expect_delivery(&connected);

    let outdated = site.edge(TRUSTING);
    wait_for_state(&outdated, "unreachable");
    let saved_on_windows = format!("\u{feff}{}", site.collector.read("next.pem").replace('\n', "\r\n"));
    site.collector.write("ca.pem", &saved_on_windows);
    outdated.hang_up();
    site.expect_delivery(&outdated);
}

#[test]
fn bad_file_at_the_start_is_named_and_fixed_without_a_restart() {
    let mut site = Site::new("Relp");
    site.listen(&own("absent"));
    assert!(site.collector.wait_for_stderr("cannot read").contains("absent.pem"));
    site.expect_refusal(r#"ca: "$DIR/client.key""#, "client.key holds no whole PEM certificate");
    site.expect_refusal(
        &format!(r#"{TRUSTING} certificate: "$DIR/client.pem", key: "$DIR/server.key""#),
        "server.key: they do not belong",
    );
    site.authority.issue(&site.collector, "absent", |_| {});
    site.expect_delivery(&site.edge(r#"ca: "$DIR/ca.pem", name: "absent.test""#));
}

#[test]
fn bad_files_are_warned_of_by_check_and_fail_a_reload() {
    let mut site = Site::new("Relp");
    site.listen(&format!("{}{CLIENT_CA}", own("server")));
    let edge = site.edge(&format!("{TRUSTING}{}", own("client")));
    let stranger = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let encrypted = stranger.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY");
    let check = |daemon: &Daemon| crate::harness::run(daemon.command().arg("--check")).success();
    for (daemon, file, text, fault) in [
        (&site.collector, "server.key", Some(&*stranger), "do not belong together"),
        (&site.collector, "ca.pem", None, "cannot read"),
        (&edge, "client.key", Some(&*encrypted), "without a passphrase"),
        (&edge, "client.pem", Some("0\u{1}\u{2}"), "no whole PEM certificate"),
    ] {
        let good = site.collector.read(file);
        std::fs::remove_file(site.collector.path(file)).unwrap();
        text.into_iter().for_each(|text| drop(site.collector.write(file, text)));
        assert!(check(daemon).contains(fault), "{file}");
        let reloaded = daemon.ctl(&["reload"]);
        assert!(reloaded.code == 1 && reloaded.stderr.contains(fault), "{reloaded:?}");
        assert!(daemon.status().json["refusal"].as_str().unwrap().contains(file));
        site.expect_delivery(&edge);
        site.collector.write(file, &good);
        assert!(!check(daemon).contains(fault));
        daemon.ctl(&["reload"]).success();
    }
}

#[test]
fn new_authority_cuts_off_the_clients_that_it_does_not_cover() {
    for also_reassigned in [false, true] {
        let mut site = Site::new("Relp");
        Authority::new(&site.collector, "next").issue(&site.collector, "kept", |_| {});
        site.collector.write("clients.pem", &(site.collector.read("ca.pem") + &site.collector.read("next.pem")));
        let tls = format!(r#"{} client_ca: "$DIR/clients.pem""#, own("server"));
        site.listen(&tls);
        let [banned, kept] = ["client", "kept"].map(|name| site.edge(&format!("{TRUSTING}{}", own(name))));
        site.expect_delivery(&banned);
        site.expect_delivery(&kept);

        site.collector.write("clients.pem", &site.collector.read("next.pem"));
        let keys = if also_reassigned { "max_connections: 9, listen:" } else { "listen:" };
        reload(&site.collector, &site.collector_config(&tls).replace("listen:", keys));
        let load = Load::start(sender(&banned), 100);
        site.collector.wait_for_stderr(r#"its certificate for "client.test" is not signed by a trusted authority"#);
        banned.wait_for_stderr("does not trust the authority");
        drop(load.finish());
        site.expect_delivery(&kept);
    }
}

#[test]
fn renewed_certificate_is_used_at_once_and_nothing_is_repeated() {
    let mut site = Site::new("Relp");
    site.listen(&format!("{}{CLIENT_CA}", own("server")));
    let edge = site.edge(&format!("{TRUSTING}{}", own("client")));
    let load = Load::start(sender(&edge), 500);
    site.collector.wait_for_text("by/client.test", "seq=");
    for (name, file) in [("WEB3.Test", "by/web3.test"), ("*.hosts.test", "by/_.hosts.test")] {
        let names = vec![rcgen::SanType::DnsName(name.try_into().unwrap())];
        site.authority.issue(&site.collector, "client", |params| params.subject_alt_names = names);
        edge.ctl(&["reload"]).success();
        site.collector.wait_for_text(file, "seq=");
    }
    site.collector.expect_exactly("out", &[load.finish().sent()]);
}

#[test]
fn stricter_settings_end_the_connections_that_were_let_in_before() {
    let mut site = Site::new("Relp");
    site.listen(&own("server"));
    let edge = site.edge(TRUSTING);
    site.expect_delivery(&edge);
    reload(&site.collector, &site.collector_config(&format!("{}{CLIENT_CA}", own("server"))));
    edge.wait_for_stderr("it wants a certificate");
}

#[test]
fn slow_handshakes_and_plain_text_delay_nobody_else() {
    let mut site = Site::new("Tcp");
    site.listen(&own("server"));
    let connect = |_| TcpStream::connect(("127.0.0.1", site.collector.port("far"))).unwrap();
    let mut slow: Vec<TcpStream> = (0..50).map(connect).collect();
    slow.iter_mut().for_each(|stream| stream.write_all(&[0x16, 3, 1, 2, 0, 1]).unwrap());
    Sender::tcp(site.collector.port("far")).send(1);
    site.collector.wait_for_stderr("is not TLS");
    let edge = site.edge(TRUSTING);
    site.collector.expect_exactly("out", &[sender(&edge).send(100)]);
}

#[test]
fn key_that_only_root_can_read_works_and_stays_open_nowhere() {
    if skip::without_root() {
        return;
    }
    let mut site = Site::new("Tcp");
    let key = site.collector.path("server.key");
    std::fs::set_permissions(&key, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    site.listen(&own("server"));
    site.expect_delivery(&site.edge(TRUSTING));
    for process in site.collector.status().processes() {
        assert!(!procfs::descriptors(process.pid().unwrap()).contains(&key), "{process:?}");
    }
}

fn openssl(scratch: &Scratch, words: &str) -> std::process::Command {
    let mut command = std::process::Command::new("openssl");
    command.current_dir(scratch.dir()).args(scratch.expand(words).split(' ')).stdin(std::process::Stdio::null());
    command
}

/// Adds the authorities `old` and `big`, which has a P-521 key, and certificates that rcgen cannot make.
fn site_with_unsupported_files() -> Site {
    let site = Site::new("Tcp");
    let key = |curve: &str| format!("-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-{curve}");
    let leaf = "-subj /CN=server.test -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:server.test";
    for words in [
        format!("req -x509 {} -subj /CN=old -keyout old.key -out old.pem", key("256")),
        format!("req -x509 {} -subj /CN=big -keyout big.key -out big.pem", key("521")),
        format!("req -x509 {} {leaf} -CA old.pem -CAkey old.key -keyout p521.key -out p521.pem", key("521")),
        format!("req -x509 {} {leaf} -CA big.pem -CAkey big.key -keyout under.key -out under.pem", key("256")),
        format!("req -x509 -nodes -newkey rsa:2048 {leaf} -CA old.pem -CAkey old.key -keyout rsa.key -out rsa.pem"),
        format!("req {} -subj /CN=server.test -keyout v1.key -out v1.csr", key("256")),
        "x509 -req -in v1.csr -CA old.pem -CAkey old.key -out v1.pem".to_owned(),
    ] {
        run(&mut openssl(&site.collector, &words)).success();
    }
    site.collector.write("both.pem", &(site.collector.read("old.pem") + &site.collector.read("big.pem")));
    site
}

#[test]
fn check_names_the_cause_and_cure_for_unsupported_files_of_its_own() {
    if skip::without_program("openssl") {
        return;
    }
    let site = site_with_unsupported_files();
    let big = (format!(r#"{} client_ca: "$DIR/big.pem""#, own("server")), r#"ca: "$DIR/big.pem""#.to_owned());
    for ((input, relay), words) in [
        ((own("p521"), own("p521")), "such as P-521; use RSA"),
        ((own("v1"), own("v1")), "version 1 is not supported; reissue it"),
        (big, "big.pem has a P-521 key, which is not supported; use RSA"),
    ] {
        site.collector.set_config(&site.collector_config(&input));
        for daemon in [&site.collector, &site.prepare_edge(&relay)] {
            let report = run(daemon.command().arg("--check")).success();
            assert!(report.contains(words), "{report}");
        }
    }
}

#[test]
fn relay_names_the_cause_and_cure_for_an_unsupported_server() {
    if skip::without_program("openssl") {
        return;
    }
    let site = site_with_unsupported_files();
    site.authority.issue(&site.collector, "bare", |params| params.subject_alt_names.clear());
    for (name, more, authority, words) in [
        ("p521", "", "both", "no P-521 key"),
        ("p521", " -tls1_2", "both", "no P-521 key"),
        ("under", "", "both", "such as P-521"),
        ("v1", "", "both", "version 1 is not supported; reissue it"),
        ("bare", "", "ca", "no subjectAltName; reissue it with one, or pin it"),
        ("rsa", " -tls1_2 -cipher AES128-SHA", "both", "TLS_RSA_WITH_AES_128_CBC_SHA is not supported"),
    ] {
        let serve = format!("s_server -rev -accept 127.0.0.1:$PORT_far -cert {name}.pem -key {name}.key{more}");
        let _server = Process::spawn(&mut openssl(&site.collector, &serve), &site.collector.path("server.log"));
        wait_for_error(&site.edge(&format!(r#"ca: "$DIR/{authority}.pem", name: "server.test""#)), "relay", words);
    }
}

#[test]
fn input_names_the_cause_and_cure_for_an_unsupported_client() {
    if skip::without_program("openssl") {
        return;
    }
    let mut site = site_with_unsupported_files();
    site.listen(&format!(r#"{} client_ca: "$DIR/both.pem""#, own("rsa")));
    for (more, words) in [
        ("-cert p521.pem -key p521.key", "or one with a P-521 key"),
        ("-cert under.pem -key under.key", "such as P-521"),
        ("-cert v1.pem -key v1.key", "version 1 is not supported; reissue it"),
        ("-tls1_2 -cipher AES128-SHA", "TLS_RSA_WITH_AES_128_CBC_SHA is not supported"),
    ] {
        run(&mut openssl(&site.collector, &format!("s_client -quiet -connect 127.0.0.1:$PORT_far {more}")));
        site.collector.wait_for_stderr(words);
    }
}

#[test]
fn handshake_that_gets_no_answer_never_shows_ok() {
    let site = Site::new("Tcp");
    let _silent = crate::harness::Collector::tcp(site.collector.port("far"));
    wait_for_error(&site.edge(TRUSTING), "relay", "does not answer");
}
