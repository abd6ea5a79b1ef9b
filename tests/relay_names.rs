//! Relays to a host name, with a stand-in resolver in a private network.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex};

use socket2::Type;

use crate::harness::{Collector, Daemon, namespace, wait_until};
use crate::relaying::{config, send_through, sender, wait_for_state};

#[derive(Default)]
struct Zone {
    /// None never answers, and an empty list has no such name.
    addresses: Option<Vec<Ipv4Addr>>,
    queries: usize,
}

/// Starts a daemon that relays to a name, which the returned zone answers for.
fn start(addresses: Option<Vec<Ipv4Addr>>) -> (Daemon, Arc<Mutex<Zone>>) {
    let mut daemon = Daemon::prepare(&config(r#"Tcp(address: "collector.test:$PORT_far")"#));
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
                socket.send_to(&response(&query[..length], addresses), client).unwrap();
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
fn name_is_asked_for_again_after_a_failure_and_each_address_is_tried() {
    namespace::private(|| {
        let (daemon, zone) = start(Some(vec![Ipv4Addr::LOCALHOST]));
        let moved = std::net::SocketAddr::from(([127, 0, 0, 3], daemon.port("far")));
        let collector = Collector::bind(&moved.into(), Type::STREAM);
        let sent = sender(&daemon).send(100);
        wait_for_state(&daemon, "unreachable");
        zone.lock().unwrap().addresses = Some([1, 2, 3].map(|last| Ipv4Addr::new(127, 0, 0, last)).into());
        collector.expect_exactly(&[sent]);
    });
}
