//! Hides the last bits of each IP address in a text.

use std::hash::Hasher;
use std::io::Write;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::addresses;
use crate::character::Character;

/// How one kind of address is hidden.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mask {
    /// With 0, this kind is not looked for.
    pub bits: u8,
    #[serde(default)]
    pub mode: MaskMode,
}

/// What takes the place of the hidden bits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum MaskMode {
    #[default]
    Zero,
    /// This character, for each digit.
    Overwrite(Character),
    Random,
    /// A hash of the address with this secret, so that one address always gives the same.
    Keyed(String),
}

#[derive(Clone, Copy)]
enum Form {
    Embedded,
    Ipv4,
    Ipv6,
}

/// `masks` are in the order of [`Form`], which is that of the search.
pub(super) fn write(mut text: &[u8], masks: [&Mask; 3], random: &mut dyn FnMut() -> u64, out: &mut Vec<u8>) {
    while let Some(start) = text.iter().position(|byte| byte.is_ascii_hexdigit() || *byte == b':') {
        out.extend_from_slice(&text[..start]);
        text = &text[start..];
        for (form, mask) in [Form::Embedded, Form::Ipv4, Form::Ipv6].into_iter().zip(masks) {
            let found = match form {
                _ if mask.bits == 0 => None,
                Form::Embedded => addresses::embedded(text),
                Form::Ipv4 => addresses::ipv4(text),
                Form::Ipv6 => addresses::ipv6(text),
            };
            let Some((address, length)) = found else { continue };
            match mask.mode {
                MaskMode::Overwrite(with) => overwrite(&text[..length], mask.bits / 8, with.0, out),
                _ => write_address(form, mask.hide(address, random), out),
            }
            text = &text[length..];
        }
        out.extend(text.split_off_first());
    }
    out.extend_from_slice(text);
}

impl Mask {
    pub(super) fn zero<const BITS: u8>() -> Self {
        Self { bits: BITS, mode: MaskMode::Zero }
    }

    fn hide(&self, address: u128, random: &mut dyn FnMut() -> u64) -> u128 {
        let kept = u128::MAX.checked_shl(self.bits.into()).unwrap_or(0);
        let [high, low] = match &self.mode {
            MaskMode::Zero | MaskMode::Overwrite(_) => [0, 0],
            MaskMode::Random => [random(), random()],
            MaskMode::Keyed(secret) => {
                let key = [0, 1].map(|part| hash([part, 0], secret.as_bytes()));
                [0, 1].map(|part| hash([key[0], key[1] ^ part], &address.to_be_bytes()))
            }
        };
        address & kept | (u128::from(high) << 64 | u128::from(low)) & !kept
    }
}

#[expect(deprecated, reason = "its successor takes no key, and may change between releases")]
fn hash(key: [u64; 2], bytes: &[u8]) -> u64 {
    let mut hasher = std::hash::SipHasher::new_with_keys(key[0], key[1]);
    hasher.write(bytes);
    hasher.finish()
}

/// Digits that run into the first number go with it.
fn overwrite(address: &[u8], numbers: u8, with: u8, out: &mut Vec<u8>) {
    if numbers == 4 && !with.is_ascii_digit() {
        out.iter_mut().rev().take_while(|byte| byte.is_ascii_digit()).for_each(|byte| *byte = with);
    }
    let mut numbers_left = 4;
    out.extend(address.iter().map(|&byte| {
        numbers_left -= u8::from(byte == b'.');
        if byte != b'.' && numbers_left <= numbers { with } else { byte }
    }));
}

/// An IPv6 address is written with all its groups.
fn write_address(form: Form, address: u128, out: &mut Vec<u8>) {
    let groups = match form {
        Form::Ipv4 => 0,
        Form::Embedded => 6,
        Form::Ipv6 => 8,
    };
    for group in 0..groups {
        let _ = write!(out, "{:x}:", (address >> (112 - 16 * group)) as u16);
    }
    match form {
        Form::Ipv6 => drop(out.pop()),
        _ => drop(write!(out, "{}", Ipv4Addr::from(address as u32))),
    }
}
