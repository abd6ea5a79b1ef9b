//! What a key stands for. A table's keys and those that are looked up in it are read alike.

use std::net::IpAddr;

pub(super) const MAX_KEY_BYTES: usize = 1024;
/// An IPv6 address that ends in an IPv4 one, and a prefix length.
const MAX_NETWORK_BYTES: usize = 45 + 4;

/// A run of addresses. An IPv4 address is in the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Network {
    pub is_ipv6: bool,
    pub first: u128,
    pub prefix: u8,
}

impl Network {
    /// Reads an address, with or without a prefix length. IPv4 in IPv6 form, as a dual-stack socket gives it, is IPv4.
    pub fn read(key: &[u8]) -> Option<Self> {
        let text = str::from_utf8(Some(key).filter(|key| key.len() <= MAX_NETWORK_BYTES)?).ok()?;
        let (address, prefix) = text.split_once('/').map_or((text, None), |(address, rest)| (address, Some(rest)));
        let (bits, width) = match address.parse().ok()? {
            IpAddr::V4(address) => (address.to_bits().into(), 32),
            IpAddr::V6(address) => (address.to_bits(), 128),
        };
        let prefix = prefix.map_or(Some(width), |digits| digits.parse().ok().filter(|&prefix| prefix <= width))?;
        let whole = match bits >> 32 == 0xffff && prefix >= 96 {
            true => Network { is_ipv6: false, first: bits & 0xffff_ffff, prefix: prefix - 96 },
            false => Network { is_ipv6: width == 128, first: bits, prefix },
        };
        Some(Network { first: whole.first & !whole.host_bits(), ..whole })
    }

    pub fn last(self) -> u128 {
        self.first | self.host_bits()
    }

    fn host_bits(self) -> u128 {
        u128::MAX.checked_shr(u32::from(self.prefix) + if self.is_ipv6 { 0 } else { 96 }).unwrap_or(0)
    }
}

/// Whether a key that is no network was surely meant as one, as `10.0.0.0/33` and `10.0.0.256/24` are.
pub(super) fn is_mistyped_network(key: &str) -> bool {
    let are_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_address =
        |text: &str| text.parse::<IpAddr>().is_ok() || text.split('.').count() == 4 && text.split('.').all(are_digits);
    key.split_once('/').is_some_and(|(address, prefix)| are_digits(prefix) && is_address(address))
}

/// As rsyslog reads a key for a table of numbers: the digits that it starts with, cut to 32 bits.
pub(super) fn leading_number(key: &[u8]) -> u32 {
    let (is_negative, rest) = key.strip_prefix(b"-").map_or((false, key), |rest| (true, rest));
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
    let number = digits.fold(0u32, |number, digit| number.wrapping_mul(10).wrapping_add(u32::from(digit - b'0')));
    if is_negative { number.wrapping_neg() } else { number }
}

pub(super) fn hash(key: &[u8], seed: u32) -> u64 {
    let mix = |state: u64| {
        let product = u128::from(state) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    let (words, tail) = key.as_chunks();
    let start = mix(u64::from(seed) << 32 | key.len() as u64);
    let state = words.iter().fold(start, |state, word| mix(state ^ u64::from_le_bytes(*word)));
    mix(mix(state ^ tail.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))))
}
