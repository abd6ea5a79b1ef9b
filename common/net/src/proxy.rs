//! The header of the PROXY protocol, versions 1 and 2, with which a load balancer names its client.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The longest header of version 2, with its extensions.
pub const MAX_BYTES: usize = 4096;
const MAX_V1_BYTES: usize = 107;
const V1: &[u8] = b"PROXY ";
const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

#[derive(Debug, PartialEq)]
pub struct Header {
    pub length: usize,
    /// None where the balancer speaks for itself, or its client has no IP address.
    pub client: Option<IpAddr>,
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// The bytes are something else.
    Missing,
    Invalid(&'static str),
}

/// Reads the header at the start of a stream. None while more bytes are needed, which is never past [`MAX_BYTES`].
pub fn parse(bytes: &[u8]) -> Result<Option<Header>, Fault> {
    match (bytes.strip_prefix(V1), bytes.strip_prefix(V2)) {
        (Some(rest), _) => parse_v1(rest),
        (_, Some(rest)) => parse_v2(rest),
        _ if V1.starts_with(bytes) || V2.starts_with(bytes) => Ok(None),
        _ => Err(Fault::Missing),
    }
}

/// Whether a stream begins as only a header does. A message may well begin with the word `PROXY`.
pub fn begins(bytes: &[u8]) -> bool {
    [b"PROXY TCP4 ", b"PROXY TCP6 ", &b"PROXY UNKNOWN"[..], V2].iter().any(|start| bytes.starts_with(start))
}

fn parse_v1(bytes: &[u8]) -> Result<Option<Header>, Fault> {
    let most = MAX_V1_BYTES - V1.len();
    let Some(end) = memchr::memchr(b'\n', &bytes[..bytes.len().min(most)]) else {
        return if bytes.len() < most { Ok(None) } else { Err(Fault::Invalid("it is longer than 107 bytes")) };
    };
    let line = bytes[..end].strip_suffix(b"\r").ok_or(Fault::Invalid("its line does not end with CRLF"))?;
    let line = String::from_utf8_lossy(line);
    let is_port = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<u16>().is_ok();
    let client = match Vec::from_iter(line.split(' '))[..] {
        ["UNKNOWN", ..] => None,
        [family @ ("TCP4" | "TCP6"), from, to, from_port, to_port] if is_port(from_port) && is_port(to_port) => {
            let address = |text: &str| text.parse().ok().filter(|ip: &IpAddr| ip.is_ipv4() == (family == "TCP4"));
            let client = address(to).and(address(from)).ok_or(Fault::Invalid("an address is not of its protocol"))?;
            Some(client.to_canonical())
        }
        _ => return Err(Fault::Invalid("it is not TCP4 or TCP6 with two addresses and two ports")),
    };
    Ok(Some(Header { length: V1.len() + end + 1, client }))
}

fn parse_v2(bytes: &[u8]) -> Result<Option<Header>, Fault> {
    const LOCAL: u8 = 0x20;
    const PROXY: u8 = 0x21;
    let Some((&[command, protocol, high, low], rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let body_bytes = usize::from(u16::from_be_bytes([high, low]));
    let length = V2.len() + 4 + body_bytes;
    if !matches!(command, LOCAL | PROXY) {
        return Err(Fault::Invalid("its version or command is unknown"));
    }
    if length > MAX_BYTES {
        return Err(Fault::Invalid("it is longer than 4096 bytes"));
    }
    let Some(body) = rest.get(..body_bytes) else { return Ok(None) };
    let client = match (command, protocol >> 4, protocol & 15, body.first_chunk::<4>(), body.first_chunk::<16>()) {
        (LOCAL, ..) | (_, 0 | 3, 0..=2, ..) | (_, 1 | 2, 0, ..) => None,
        (_, 1, 1 | 2, Some(&from), _) if body.len() >= 12 => Some(Ipv4Addr::from(from).into()),
        (_, 2, 1 | 2, _, Some(&from)) if body.len() >= 36 => Some(Ipv6Addr::from(from).to_canonical()),
        (_, 1 | 2, 1 | 2, ..) => return Err(Fault::Invalid("it is too short for its addresses")),
        _ => return Err(Fault::Invalid("its address family or transport is unknown")),
    };
    Ok(Some(Header { length, client }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v2(command: u8, protocol: u8, body: &[u8]) -> Vec<u8> {
        [V2, &[command, protocol], &(body.len() as u16).to_be_bytes(), body].concat()
    }

    #[test]
    fn header_names_its_client_once_its_last_byte_has_come() {
        let mapped = [&Ipv4Addr::new(192, 0, 2, 7).to_ipv6_mapped().octets()[..], &[0; 20]].concat();
        let longest = format!("PROXY UNKNOWN {0} {0} 65535 65535\r\n", ["ffff"; 8].join(":"));
        let cases = [
            (b"PROXY TCP4 192.0.2.7 10.0.0.2 56324 601\r\n".to_vec(), Some("192.0.2.7")),
            (b"PROXY TCP6 2001:DB8::7 ::1 0 65535\r\n".to_vec(), Some("2001:db8::7")),
            (b"PROXY TCP6 ::ffff:192.0.2.7 ::1 1 2\r\n".to_vec(), Some("192.0.2.7")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (longest.into_bytes(), None),
            (v2(0x21, 0x11, &[192, 0, 2, 7, 10, 0, 0, 2, 0, 1, 0, 2]), Some("192.0.2.7")),
            (v2(0x21, 0x11, &[1; MAX_BYTES - 16]), Some("1.1.1.1")),
            (v2(0x21, 0x21, &[0x20; 36]), Some("2020:2020:2020:2020:2020:2020:2020:2020")),
            (v2(0x21, 0x21, &mapped), Some("192.0.2.7")),
            (v2(0x21, 0x31, &[b'/'; 216]), None),
            (v2(0x21, 0x00, &[]), None),
            (v2(0x20, 0x11, &[1; 12]), None),
        ];
        for (bytes, client) in cases {
            assert!(begins(&bytes));
            assert!((0..bytes.len()).all(|end| parse(&bytes[..end]) == Ok(None)), "{client:?}");
            let header = Header { length: bytes.len(), client: client.map(|text| text.parse().unwrap()) };
            assert_eq!(parse(&[&bytes[..], b"<13>text\n"].concat()), Ok(Some(header)));
        }
    }

    #[test]
    fn what_departs_from_the_specification_is_refused() {
        let lines = [
            "TCP4 192.0.2.7 10.0.0.2 1 2\n",
            "TCP4 192.0.2.7 10.0.0.2 1\r\n",
            "TCP4 192.0.2.7  10.0.0.2 1 2\r\n",
            "TCP4 192.0.2.07 10.0.0.2 1 2\r\n",
            "TCP4 192.0.2.7 10.0.0.2 +1 2\r\n",
            "TCP4 192.0.2.7 10.0.0.2 1 65536\r\n",
            "TCP4 ::1 ::1 1 2\r\n",
            "TCP6 ::1 10.0.0.2 1 2\r\n",
            "UDP4 192.0.2.7 10.0.0.2 1 2\r\n",
            &"UNKNOWN ".repeat(13),
        ];
        let blocks = [
            v2(0x11, 0x11, &[1; 12]),
            v2(0x22, 0x11, &[1; 12]),
            v2(0x21, 0x41, &[1; 12]),
            v2(0x21, 0x13, &[1; 12]),
            v2(0x21, 0x11, &[1; 11]),
            v2(0x21, 0x21, &[1; 35]),
            v2(0x21, 0x11, &[1; MAX_BYTES - 15])[..16].to_vec(),
        ];
        for bytes in lines.iter().map(|line| [V1, line.as_bytes()].concat()).chain(blocks) {
            assert!(matches!(parse(&bytes), Err(Fault::Invalid(_))), "{}", bytes.escape_ascii());
        }
        for bytes in [&b"<"[..], b"\x16\x03\x01", b"PROXY:", b"\r\n<13>text"] {
            assert_eq!(parse(bytes), Err(Fault::Missing));
        }
        assert!(!begins(b"PROXY is down\n"));
    }
}
