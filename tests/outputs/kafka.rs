//! The Kafka destination, against librdkafka's mock cluster, read back by kcat.

use crate::harness::Daemon;

#[cfg(not(feature = "kafka"))]
#[test]
fn build_without_kafka_says_how_to_get_it() {
    let daemon = Daemon::prepare(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
            outputs: {"bus": (to: Kafka(brokers: ["127.0.0.1:$PORT_broker"], topic: "logs"))})"#,
    );
    let checked = crate::harness::run(daemon.command().arg("--check"));
    assert_eq!(checked.code, 78);
    assert!(checked.stderr.contains("output bus") && checked.stderr.contains("--features kafka"), "{}", checked.stderr);
}

#[cfg(feature = "kafka")]
mod with_brokers {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::process::Command;

    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::DefaultProducerContext;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    use super::Daemon;
    use crate::harness::{Load, Process, Sender, Sent, SequenceChecker, Signal, alone, run, skip, wait_until};

    const BROKERS: i32 = 3;
    type Cluster = MockCluster<'static, DefaultProducerContext>;

    fn cluster(topics: &[&str]) -> Cluster {
        let cluster = MockCluster::new(BROKERS).unwrap();
        topics.iter().for_each(|topic| cluster.create_topic(topic, 3, BROKERS).unwrap());
        cluster
    }

    /// A mock broker goes down by closing its port and binding it again at once, and aborts if it cannot.
    fn with_brokers_to_stop(body: impl FnOnce(&Cluster)) {
        alone(|| body(&cluster(&["logs"])));
    }

    fn config(brokers: &str, settings: &str) -> String {
        let brokers: Vec<&str> = brokers.split(',').collect();
        format!(
            r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
                outputs: {{"bus": (from: ["in"], format: Traditional, to: Kafka(brokers: {brokers:?}, {settings})),
                           "file": (from: ["in"], to: File(path: "$DIR/out"))}})"#
        )
    }

    fn read_back(cluster: &Cluster, topic: &str, format: &str) -> String {
        run(Command::new("kcat").args(["-Ceq", "-b", &cluster.bootstrap_servers(), "-t", topic, "-f", format]))
            .success()
    }

    fn delivered(daemon: &Daemon, cluster: &Cluster, sent: Sent) -> crate::harness::DeliveryCounts {
        daemon.wait_for_status("every delivery report", |status| {
            status.output("bus", "written") >= sent.count && status.output("bus", "queued_bytes") == 0
        });
        let mut checker = SequenceChecker::default();
        checker.add_lines(read_back(cluster, "logs", "%s\n").as_bytes());
        checker.counts(&[sent])
    }

    fn wait_for_trouble(daemon: &Daemon) -> String {
        let status =
            daemon.wait_for_status("an outage", |status| status.json["outputs"]["bus"]["state"] == "unreachable");
        status.json["outputs"]["bus"]["last_error"].as_str().unwrap().to_owned()
    }

    #[test]
    fn every_compression_arrives_once_and_in_order() {
        if skip::without_program("kcat") {
            return;
        }
        for compression in ["Off", "Gzip", "Snappy", "Lz4", "Zstd"] {
            let cluster = cluster(&["logs"]);
            let settings = format!(r#"topic: "logs", key: "{{host}}", compression: {compression}"#);
            let by_name = cluster.bootstrap_servers().replace("127.0.0.1", "localhost");
            let mut daemon = Daemon::start(&config(&by_name, &settings));
            delivered(&daemon, &cluster, Sender::tcp(daemon.port("in")).send(500)).assert_exact();
            assert_eq!(daemon.status().restarts("output"), 0, "{}", daemon.stderr());
            daemon.stop();
            assert!(!daemon.stderr().contains("SIGSYS"), "{}", daemon.stderr());
        }
    }

    #[test]
    fn omkafka_sends_rsyslogs_line_under_its_dynamic_topic_and_key() {
        if skip::without_program("kcat") {
            return;
        }
        let cluster = cluster(&["logs-app"]);
        let mut daemon = Daemon::prepare(&format!(
            r#"module(load="imtcp") module(load="omkafka")
            input(type="imtcp" address="127.0.0.1" port="$PORT_in")
            $template Topic,"logs-%programname%"
            $template Key,"%hostname%"
            user.* action(type="omkafka" name="bus" broker=[{:?}] topic="Topic" dynaTopic="on" key="Key" dynaKey="on"
                          partitions.auto="on" confParam=["compression.codec=snappy", "linger.ms=5"])"#,
            cluster.bootstrap_servers()
        ));
        daemon.extra_args = vec!["--dialect".into(), "rsyslog".into()];
        daemon.launch();
        Sender::tcp(daemon.port("in")).send_raw("<14>2025-03-04T01:02:03Z web app: x\n");
        daemon.expect_counters("bus", [1, 0, 0]);
        assert_eq!(read_back(&cluster, "logs-app", "%k|%s|"), "web|2025-03-04T01:02:03Z web app: x\n|");
    }

    #[test]
    fn named_fields_choose_the_topic_and_the_key() {
        if skip::without_program("kcat") {
            return;
        }
        let cluster = cluster(&["logs.shop"]);
        let config = config(&cluster.bootstrap_servers(), r#"topic: "logs.{.team}", key: "{.user.id}""#);
        let daemon = Daemon::start(&config.replacen('(', "(filters: [(then: Parse(Json))],", 1));
        Sender::tcp(daemon.port("in")).send_raw("<14>app: {\"team\":\"shop\",\"user\":{\"id\":7}}\n");
        daemon.expect_counters("bus", [1, 0, 0]);
        assert_eq!(read_back(&cluster, "logs.shop", "%k"), "7");
    }

    #[test]
    fn backlog_outlasts_dead_brokers_and_a_reboot() {
        if skip::without_program("kcat") {
            return;
        }
        with_brokers_to_stop(|cluster| {
            let mut daemon = Daemon::start(&config(&cluster.bootstrap_servers(), r#"topic: "logs", key: "{host}""#));
            let mut sender = Sender::tcp(daemon.port("in"));
            delivered(&daemon, cluster, sender.send(100)).assert_exact();

            (1..=BROKERS).for_each(|broker| cluster.broker_down(broker).unwrap());
            let sent = sender.send(30_000);
            daemon.wait_for_all("out", &[sent]);
            assert!(wait_for_trouble(&daemon).starts_with("all brokers are down: "));
            daemon.wait_for_stderr("Connection refused");
            assert_eq!(daemon.status().output("bus", "written"), 100);
            daemon.stop();
            daemon.reboot();
            daemon.launch();

            (1..=BROKERS).for_each(|broker| cluster.broker_up(broker).unwrap());
            let all = |_: &_| read_back(cluster, "logs", ".").len() as u64 >= sent.count;
            daemon.wait_for_status("the backlog", all);
            let mut checker = SequenceChecker::default();
            checker.add_lines(read_back(cluster, "logs", "%s\n").as_bytes());
            checker.counts(&[sent]).assert_exact();
        });
    }

    #[test]
    fn nothing_is_lost_when_leaders_and_the_output_die() {
        if skip::without_program("kcat") {
            return;
        }
        with_brokers_to_stop(|cluster| {
            let daemon = Daemon::start(&config(&cluster.bootstrap_servers(), r#"topic: "logs", key: "{host}""#));
            let load = Load::start(Sender::tcp(daemon.port("in")), 500);
            let wait_for_progress = || {
                let written = daemon.status().output("bus", "written");
                daemon.wait_for_status("more deliveries", |status| status.output("bus", "written") > written + 100);
            };
            for broker in 1..=BROKERS {
                wait_for_progress();
                (0..3).for_each(|partition| {
                    cluster.partition_leader("logs", partition, Some(broker % BROKERS + 1)).unwrap()
                });
                cluster.broker_down(broker).unwrap();
                wait_for_progress();
                daemon.signal("output.bus", Signal::SIGKILL);
                cluster.broker_up(broker).unwrap();
            }
            let counts = delivered(&daemon, cluster, load.finish().sent());
            assert_eq!((counts.lost, counts.damaged, counts.reordered), (0, 0, 0), "{counts:?}");
        });
    }

    #[test]
    fn topic_that_a_sender_names_cannot_stop_the_others() {
        if skip::without_program("kcat") {
            return;
        }
        let cluster = cluster(&["logs.a_b", "logs.secret", "logs.open"]);
        cluster.topic_error("logs.secret", RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
        let daemon = Daemon::start(&config(
            &cluster.bootstrap_servers(),
            r#"topic: "logs.{app}", key: "{host}", headers: {"id": "{id}"}"#,
        ));
        Sender::tcp(daemon.port("in"))
            .send_raw("<13>Mar  4 09:15:02 web secret: one\n<13>Mar  4 09:15:02 web a/b: two\n");
        daemon.wait_for_status("one of each", |s| (s.output("bus", "written"), s.output("bus", "dropped")) == (1, 1));
        assert_eq!(read_back(&cluster, "logs.a_b", "%k=%s"), "web=Mar  4 09:15:02 web a/b: two");

        let letter: serde_json::Value =
            daemon.ctl(&["dead-letters", "cat", "bus", "--json"]).success().parse().unwrap();
        assert!(
            letter["reason"].as_str().unwrap().starts_with("topic logs.secret: TopicAuthorizationFailed"),
            "{letter}"
        );
        daemon.set_config(&config(&cluster.bootstrap_servers(), r#"topic: "logs.open", headers: {"id": "{id}"}"#));
        daemon.ctl(&["reload"]).success();
        daemon.ctl(&["dead-letters", "resend", "bus"]).success();
        let expected = format!("id={} Mar  4 09:15:02 web secret: one", letter["id"].as_str().unwrap());
        assert_eq!(read_back(&cluster, "logs.open", "%h %s"), expected);
    }

    #[test]
    fn batch_that_is_too_large_is_split_and_only_a_lone_line_is_dropped() {
        if skip::without_program("kcat") {
            return;
        }
        let cluster = cluster(&["logs"]);
        let refuse = |times| {
            cluster.request_errors(
                RDKafkaApiKey::Produce,
                &vec![RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; times],
            )
        };
        refuse(3);
        let daemon = Daemon::start(&config(&cluster.bootstrap_servers(), r#"topic: "logs", key: "{host}""#));
        // Held back until all are queued, so that no batch is a single line.
        daemon.signal("output.bus", Signal::SIGSTOP);
        let mut sender = Sender::tcp(daemon.port("in"));
        let sent = sender.send(500);
        daemon.wait_for_all("out", &[sent]);
        daemon.signal("output.bus", Signal::SIGCONT);
        let counts = delivered(&daemon, &cluster, sent);
        assert_eq!((counts.lost, counts.repeated, daemon.status().output("bus", "dropped")), (0, 0, 0));
        daemon.wait_for_stderr("a batch was too large");

        refuse(1);
        sender.send_raw("large\n");
        daemon.wait_for_status("a drop", |status| status.output("bus", "dropped") == 1);
        assert_eq!(delivered(&daemon, &cluster, sender.send(10)).lost, 0);
    }

    #[test]
    fn state_follows_the_brokers_when_they_hang_and_when_they_return_to_an_idle_output() {
        with_brokers_to_stop(|cluster| {
            let daemon = Daemon::start(&config(&cluster.bootstrap_servers(), r#"topic: "logs""#));
            let mut sender = Sender::tcp(daemon.port("in"));
            let wait_until_ok =
                || daemon.wait_for_status("ok", |status| status.json["outputs"]["bus"]["state"] == "ok");
            sender.send(1);
            daemon.wait_for_status("a delivery", |status| status.output("bus", "written") == 1);
            (1..=BROKERS).for_each(|broker| cluster.broker_down(broker).unwrap());
            wait_for_trouble(&daemon);
            (1..=BROKERS).for_each(|broker| cluster.broker_up(broker).unwrap());
            wait_until_ok();

            cluster
                .request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 1000]);
            sender.send(1);
            assert!(wait_for_trouble(&daemon).contains("has taken no line"));
            cluster.clear_request_errors(RDKafkaApiKey::Produce);
            wait_until_ok();
        });
    }

    #[test]
    fn broker_with_an_untrusted_certificate_is_refused() {
        if skip::without_program("openssl") {
            return;
        }
        let settings = r#"topic: "logs", tls: (ca: "$DIR/other.pem")"#;
        let mut daemon = Daemon::prepare(&config("127.0.0.1:$PORT_broker", settings));
        let openssl = |words: &str| {
            let mut command = Command::new("openssl");
            command.args(daemon.expand(words).split(' '));
            command
        };
        for name in ["broker", "other"] {
            let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1";
            run(&mut openssl(&format!(
                "req -x509 {key} -subj /CN={name} -keyout $DIR/{name}.key -out $DIR/{name}.pem"
            )))
            .success();
        }
        let mut serve =
            openssl("s_server -rev -accept 127.0.0.1:$PORT_broker -cert $DIR/broker.pem -key $DIR/broker.key");
        let _broker = Process::spawn(&mut serve, &daemon.path("broker.log"));
        daemon.wait_for_text("broker.log", "ACCEPT");
        daemon.launch();
        daemon.wait_for_status("the reason", |status| {
            status.json["outputs"]["bus"]["last_error"].to_string().contains("certificate verify failed")
        });

        std::fs::copy(daemon.path("broker.pem"), daemon.path("other.pem")).unwrap();
        daemon.hang_up();
        daemon.wait_for_text("broker.log", "CONNECTION ESTABLISHED");
    }

    /// The mock cluster has no SASL, so this plays a broker as far as the password.
    #[test]
    fn sasl_password_comes_from_its_file() {
        let broker = TcpListener::bind("127.0.0.1:0").unwrap();
        let sasl = r#"topic: "logs", sasl: (mechanism: Plain, username: "edge", password_file: "$DIR/password")"#;
        let mut daemon = Daemon::prepare(&config(&broker.local_addr().unwrap().to_string(), sasl));
        daemon.launch();
        assert!(wait_for_trouble(&daemon).contains(&daemon.expand("cannot read $DIR/password")));
        daemon.write("password", "open sesame\r\n");

        assert_eq!(next_request(&mut greet(&broker, "PLAIN")), b"\0edge\0open sesame");
    }

    #[test]
    fn scram_gets_as_far_as_its_proof() {
        for (mechanism, name) in [("ScramSha256", "SCRAM-SHA-256"), ("ScramSha512", "SCRAM-SHA-512")] {
            let broker = TcpListener::bind("127.0.0.1:0").unwrap();
            let sasl = format!(r#"sasl: (mechanism: {mechanism}, username: "edge", password_file: "$DIR/password")"#);
            let address = broker.local_addr().unwrap().to_string();
            let mut daemon = Daemon::prepare(&config(&address, &format!(r#"topic: "logs", {sasl}"#)));
            daemon.write("password", "open sesame");
            daemon.launch();
            let mut stream = greet(&broker, name);
            let first = String::from_utf8(next_request(&mut stream)).unwrap();
            let nonce = first.strip_prefix("n,,n=edge,r=").unwrap();
            answer(&mut stream, format!("r={nonce}more,s=c2FsdA==,i=4096").as_bytes());
            assert!(String::from_utf8(next_request(&mut stream)).unwrap().contains("more,p="));
        }
    }

    /// Answers ApiVersions 3 with SaslHandshake 0 to 0, and then accepts the mechanism.
    fn greet(broker: &TcpListener, mechanism: &str) -> TcpStream {
        broker.set_nonblocking(true).unwrap();
        let mut accepted = None;
        wait_until("a connection", || broker.accept().map(|(stream, _)| accepted = Some(stream)).is_ok());
        let mut stream = accepted.unwrap();
        stream.set_read_timeout(Some(crate::harness::TIMEOUT)).unwrap();
        let handshake = [&[0, 0, 0, 0, 0, 1, 0, mechanism.len() as u8], mechanism.as_bytes()].concat();
        for body in [b"\0\0\x02\0\x11\0\0\0\0\0\0\0\0\0\0", &*handshake] {
            let request = next_request(&mut stream);
            answer(&mut stream, &[&request[4..8], body].concat());
        }
        stream
    }

    fn next_request(stream: &mut TcpStream) -> Vec<u8> {
        let mut length = [0; 4];
        stream.read_exact(&mut length).unwrap();
        let mut request = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut request).unwrap();
        request
    }

    fn answer(stream: &mut TcpStream, body: &[u8]) {
        stream.write_all(&[&(body.len() as u32).to_be_bytes(), body].concat()).unwrap();
    }
}
