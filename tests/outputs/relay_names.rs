//! Relays whose names, addresses and routes change, with a stand-in resolver in a private network.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::{Arc, Mutex};

use socket2::Type;

use crate::harness::relaying::{config, expect_exactly_between, send_through, sender, wait_for_state};
use crate::harness::{Collector, Daemon, Load, TIMEOUT, find_program, namespace, retry_interrupted, run, wait_until};

#[derive(Default)]
struct Zone {
    /// None never answers, and an empty list has no such name.
    addresses: Option<Vec<Ipv4Addr>>,
    queries: usize,
}

/// Starts a daemon that relays to a name, which the returned zone answers for.
fn start(addresses: Option<Vec<Ipv4Addr>>) -> (Daemon, Arc<Mutex<Zone>>) {
    start_with("Tcp", addresses)
}

fn start_with(kind: &str, addresses: Option<Vec<Ipv4Addr>>) -> (Daemon, Arc<Mutex<Zone>>) {
    let mut daemon = Daemon::prepare(&config(&format!(r#"{kind}(address: "collector.test:$PORT_far")"#)));
    namespace::bind(
        daemon.write("resolv.conf", "nameserver 127.0.0.1\noptions timeout:10 attempts:1\n"),
        "/etc/resolv.conf",
    );
    namespace::bind(daemon.write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: dns\n"), "/etc/nsswitch.conf");
    let (socket, zone) =
        (UdpSocket::bind("127.0.0.1:53").unwrap(), Arc::new(Mutex::new(Zone { addresses, queries: 0 })));
    let served = zone.clone();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let mut zone = served.lock().unwrap();
            zone.queries += 1;
            if let Some(addresses) = &zone.addresses {
                let mut response = response(&query[..length], addresses);
                if response.len() > query.len() {
                    // The flag that says to ask again by TCP, and no records.
                    response.truncate(length);
                    (response[2], response[7]) = (response[2] | 2, 0);
                }
                socket.send_to(&response, client).unwrap();
            }
        }
    });
    daemon.launch();
    (daemon, zone)
}

fn response(query: &[u8], addresses: &[Ipv4Addr]) -> Vec<u8> {
    let records = if query.ends_with(&[0, 1, 0, 1]) { addresses } else { &[] };
    let mut response = query.to_vec();
    (response[2], response[3], response[7]) =
        (0x81, if addresses.is_empty() { 0x83 } else { 0x80 }, records.len() as u8);
    for address in records {
        response.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4].into_iter().chain(address.octets()));
    }
    response
}

#[test]
fn hanging_resolver_delays_no_file_and_is_not_asked_for_each_message() {
    namespace::private(|| {
        let (daemon, zone) = start(None);
        wait_until("a query", || zone.lock().unwrap().queries > 0);
        let mut sender = sender(&daemon);
        for _ in 0..50 {
            send_through(&daemon, &mut sender, 1);
        }
        assert!(zone.lock().unwrap().queries < 10);
        assert_eq!(daemon.status().restarts("output"), 0);
    });
}

#[test]
fn unresolvable_name_does_not_stop_the_start_and_connects_without_a_reload() {
    namespace::private(|| {
        let (daemon, zone) = start(Some(Vec::new()));
        let collector = Collector::tcp(daemon.port("far"));
        let sent = send_through(&daemon, &mut sender(&daemon), 100);
        assert!(daemon.wait_for_stderr("does not resolve").contains("collector.test"));
        zone.lock().unwrap().addresses = Some(vec![Ipv4Addr::LOCALHOST]);
        collector.expect_exactly(&[sent]);
    });
}

#[test]
fn answer_that_is_too_long_for_udp_is_fetched_by_tcp() {
    namespace::private(|| {
        let (server, addresses) = (TcpListener::bind("127.0.0.1:53").unwrap(), [Ipv4Addr::LOCALHOST; 40]);
        std::thread::spawn(move || {
            for mut client in server.incoming().flatten() {
                let mut length = [0; 2];
                while client.read_exact(&mut length).is_ok() {
                    let mut query = vec![0; u16::from_be_bytes(length).into()];
                    client.read_exact(&mut query).unwrap();
                    let response = response(&query, &addresses);
                    client.write_all(&[&(response.len() as u16).to_be_bytes(), &response[..]].concat()).unwrap();
                }
            }
        });
        let (daemon, _zone) = start(Some(addresses.into()));
        Collector::tcp(daemon.port("far")).expect_exactly(&[sender(&daemon).send(10)]);
        assert_eq!(daemon.status().restarts("housekeeping"), 0);
    });
}

#[test]
fn name_is_asked_for_again_after_a_failure_and_each_address_is_tried() {
    namespace::private(|| {
        let (daemon, zone) = start(Some(vec![Ipv4Addr::LOCALHOST]));
        let moved = SocketAddr::from(([127, 0, 0, 3], daemon.port("far")));
        let collector = Collector::bind(&moved.into(), Type::STREAM);
        let sent = sender(&daemon).send(100);
        wait_for_state(&daemon, "unreachable");
        zone.lock().unwrap().addresses = Some([1, 2, 3].map(|last| Ipv4Addr::new(127, 0, 0, last)).into());
        collector.expect_exactly(&[sent]);
    });
}

fn follows_its_name(kind: &str, socket_type: Type, prompt: impl FnOnce(&Daemon)) {
    let [first, second] = [2, 3].map(|last| Ipv4Addr::new(127, 0, 0, last));
    let (daemon, zone) = start_with(kind, Some(vec![first]));
    let [old, new] =
        [first, second].map(|ip| Collector::bind(&SocketAddr::from((ip, daemon.port("far"))).into(), socket_type));
    let load = Load::start(sender(&daemon), 100);
    old.wait_for_lines(1);
    zone.lock().unwrap().addresses = Some(vec![second]);
    prompt(&daemon);
    new.wait_for_lines(1);
    expect_exactly_between([&old, &new], load.finish().sent());
}

#[test]
fn udp_relay_follows_its_name_unasked() {
    namespace::private(|| follows_its_name("Udp", Type::DGRAM, |_| {}));
}

#[test]
fn tcp_relay_follows_its_name_at_a_reload_and_repeats_nothing() {
    namespace::private(|| follows_its_name("Tcp", Type::STREAM, Daemon::hang_up));
}

#[test]
fn failed_look_up_does_not_end_a_session_that_works() {
    namespace::private(|| {
        let (daemon, zone) = start(Some(vec![Ipv4Addr::LOCALHOST]));
        let (collector, mut sender) = (Collector::tcp(daemon.port("far")), sender(&daemon));
        collector.expect_exactly(&[sender.send(1)]);
        *zone.lock().unwrap() = Zone { addresses: Some(Vec::new()), queries: 0 };
        daemon.hang_up();
        wait_until("a later try", || zone.lock().unwrap().queries > 4);
        collector.expect_exactly(&[sender.send(1)]);
        assert_eq!(collector.received().len(), 1);
    });
}

#[test]
fn idle_udp_relay_shows_ok_once_its_name_resolves() {
    namespace::private(|| {
        let (daemon, zone) = start_with("Udp", Some(Vec::new()));
        wait_for_state(&daemon, "unreachable");
        zone.lock().unwrap().addresses = Some(vec![Ipv4Addr::LOCALHOST]);
        wait_for_state(&daemon, "ok");
    });
}

fn ip(words: &str) {
    run(std::process::Command::new(find_program("ip").unwrap()).args(words.split(' '))).success();
}

#[test]
fn udp_relay_takes_the_source_address_of_a_new_route() {
    namespace::private(|| {
        ip("route add local 192.0.2.9 dev lo table local src 127.0.0.1");
        ip("address add 198.51.100.1/32 dev lo");
        let mut daemon = Daemon::prepare(&config(r#"Udp(address: "192.0.2.9:$PORT_far")"#));
        let collector = UdpSocket::bind(("0.0.0.0", daemon.port("far"))).unwrap();
        collector.set_read_timeout(Some(TIMEOUT)).unwrap();
        daemon.launch();
        let mut sender = sender(&daemon);
        let mut source = || {
            sender.send(1);
            retry_interrupted(|| collector.recv_from(&mut [0; 1024])).unwrap().1.ip().to_string()
        };
        assert_eq!(source(), "127.0.0.1");
        ip("route replace local 192.0.2.9 dev lo table local src 198.51.100.1");
        daemon.hang_up();
        wait_until("the new source address", || source() == "198.51.100.1");
    });
}

#[test]
fn tcp_relay_leaves_a_connection_whose_own_address_is_gone() {
    namespace::private(|| {
        ip("address add 198.51.100.1/32 dev lo");
        ip("route add local 192.0.2.9 dev lo table local src 198.51.100.1");
        let mut daemon = Daemon::prepare(&config(r#"Tcp(address: "192.0.2.9:$PORT_far")"#));
        let collector = Collector::bind(&SocketAddr::from(([0; 4], daemon.port("far"))).into(), Type::STREAM);
        daemon.launch();
        let mut sender = sender(&daemon);
        collector.expect_exactly(&[sender.send(1)]);
        crate::harness::relaying::wait_until_settled(&daemon, 1);
        ip("route replace local 192.0.2.9 dev lo table local src 127.0.0.1");
        ip("address del 198.51.100.1/32 dev lo");
        collector.expect_exactly(&[sender.send(10)]);
    });
}

#[test]
fn link_local_address_waits_for_its_interface() {
    namespace::private(|| {
        let daemon = Daemon::start(&config(r#"Tcp(address: "[fe80::2%uplink]:$PORT_far")"#));
        let any = SocketAddr::from((std::net::Ipv6Addr::UNSPECIFIED, daemon.port("far")));
        let collector = Collector::bind(&any.into(), Type::STREAM);
        let sent = send_through(&daemon, &mut sender(&daemon), 10);
        wait_for_state(&daemon, "unreachable");
        ["link set lo down", "link set lo name uplink", "link set uplink up"].into_iter().for_each(ip);
        ip("address add fe80::2/64 dev uplink nodad");
        collector.expect_exactly(&[sent]);
    });
}

#[test]
fn relay_asks_again_when_housekeeping_is_killed_during_a_look_up() {
    namespace::private(|| {
        let (daemon, zone) = start(None);
        wait_until("a query", || zone.lock().unwrap().queries > 0);
        let before = zone.lock().unwrap().queries;
        zone.lock().unwrap().addresses = Some(Vec::new());
        let begin = std::time::Instant::now();
        daemon.signal("housekeeping", crate::harness::Signal::SIGKILL);
        wait_until("another query", || zone.lock().unwrap().queries > before + 2);
        assert!(begin.elapsed().as_secs() < 8);
        assert!(daemon.stderr().contains("housekeeping was restarted"), "{}", daemon.stderr());
    });
}

#[test]
fn stop_during_a_hung_look_up_reports_no_restart() {
    namespace::private(|| {
        let (mut daemon, zone) = start(None);
        wait_until("a query", || zone.lock().unwrap().queries > 0);
        send_through(&daemon, &mut sender(&daemon), 5);
        daemon.stop();
        assert!(!daemon.stderr().contains("housekeeping"), "{}", daemon.stderr());
    });
}
