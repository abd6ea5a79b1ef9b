//! Functions between numbers and texts: addresses, hexadecimal, and the hashes of rsyslog's fmhash.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::operand::Operand;
use super::texts::{without_first_spaces, without_last_spaces};

pub(super) fn write_hex(number: Option<i64>, out: &mut Vec<u8>) {
    match number {
        Some(number) => _ = write!(out, "{number:x}"),
        None => out.extend_from_slice(b"NAN"),
    }
}

pub(super) fn write_ipv4(number: Option<i64>, out: &mut Vec<u8>) {
    match number.and_then(|number| u32::try_from(number).ok()) {
        Some(bits) => _ = write!(out, "{}", Ipv4Addr::from_bits(bits)),
        None => out.extend_from_slice(b"-1"),
    }
}

/// As in rsyslog, the first and last of the four numbers may be empty, and one past 255 carries into the next.
pub(super) fn read_ipv4(text: &[u8]) -> Option<u32> {
    let text = without_last_spaces(without_first_spaces(text));
    let is_plain = text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.'));
    if !is_plain || memchr::memchr_iter(b'.', text).count() != 3 || text.windows(2).any(|pair| pair == b"..") {
        return None;
    }
    let add = |sum: u32, digit: &u8| sum.wrapping_mul(10).wrapping_add((digit - b'0').into());
    let parts = text.split(|byte| *byte == b'.').map(|digits| digits.iter().fold(0, add));
    Some(parts.fold(0, |sum: u32, part| (sum << 8).wrapping_add(part)))
}

pub(super) fn is_in_range(address: &[u8], range: &[u8]) -> Option<bool> {
    let address: IpAddr = str::from_utf8(address).ok()?.parse().ok()?;
    Some(str::from_utf8(range).ok()?.parse::<IpNet>().ok()?.contains(&address))
}

/// None if the seed or the modulus is no number, or the modulus is 0.
pub(super) fn hash(hash: fn(&[u8], u32) -> u64, text: &[u8], seed: Operand, modulus: Option<Operand>) -> Option<i64> {
    let hash = hash(text, seed.whole_number()? as u32);
    let reduced = modulus.map_or(Some(hash), |modulus| hash.checked_rem(modulus.whole_number()? as u64))?;
    Some(reduced as i64)
}

/// FNV-1, from the seed.
pub(super) fn fnv(text: &[u8], seed: u32) -> u64 {
    text.iter().fold(seed, |hash, &byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte)).into()
}

/// Bernstein's hash, with bytes signed as they are on x86.
pub(super) fn djb(text: &[u8], seed: u32) -> u64 {
    text.iter().fold(5381, |hash: u64, &byte| hash.wrapping_mul(33) ^ byte as i8 as u64).wrapping_add(seed.into())
}
