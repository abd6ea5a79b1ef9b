//! Addresses, dates and times, in the forms that liblognorm takes. Each function returns what follows one.

use std::ops::RangeInclusive;

use super::types::Type;

const MONTHS: &[u8; 36] = b"janfebmaraprmayjunjulaugsepoctnovdec";

pub(super) fn after(shape: Type, text: &[u8]) -> Option<&[u8]> {
    let pair_within = |at: usize, range| within(&text[at..at + 2], range).is_some();
    match shape {
        Type::Ipv4 => ipv4(text),
        Type::Ipv6 => ipv6(text),
        Type::Mac48 => like(text, "xx:xx:xx:xx:xx:xx").or_else(|| like(text, "xx-xx-xx-xx-xx-xx")),
        Type::DateRfc3164 => bsd_time(text),
        Type::DateRfc5424 => iso_time(text),
        Type::DateIso => like(text, "9999-99-99").filter(|_| pair_within(5, 1..=12) && pair_within(8, 1..=31)),
        Type::Time24 => like(text, "99:59:59").filter(|_| pair_within(0, 0..=23)),
        Type::Time12 => like(text, "99:59:59").filter(|_| pair_within(0, 0..=12)),
        Type::Duration => like(text, "9:59:59").or_else(|| like(text, "99:59:59")),
        Type::KernelTimestamp => {
            let rest = like(text, "[99999")?;
            like(&rest[run(rest, |byte| byte.is_ascii_digit()).min(7)..], ".999999]")
        }
        _ => None,
    }
}

/// How many bytes at the start pass the test.
pub(super) fn run(text: &[u8], passes: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| passes(byte)).count()
}

pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// With no digits it is 0.
pub(super) fn number(mut text: &[u8], radix: u32) -> (u64, &[u8]) {
    let mut number = 0u64;
    while let Some(digit) = text.first().and_then(|&byte| char::from(byte).to_digit(radix)) {
        (number, text) = (number.saturating_mul(radix.into()).saturating_add(digit.into()), &text[1..]);
    }
    (number, text)
}

fn within(text: &[u8], range: RangeInclusive<u64>) -> Option<&[u8]> {
    let (number, rest) = number(text, 10);
    range.contains(&number).then_some(rest)
}

/// In `pattern`, a digit stands for those up to it, and `x` for a hexadecimal one.
fn like<'t>(text: &'t [u8], pattern: &str) -> Option<&'t [u8]> {
    let (start, rest) = text.split_at_checked(pattern.len())?;
    let fits = |(byte, wanted): (&u8, u8)| match wanted {
        b'x' => byte.is_ascii_hexdigit(),
        b'0'..=b'9' => (b'0'..=wanted).contains(byte),
        _ => *byte == wanted,
    };
    start.iter().zip(pattern.bytes()).all(fits).then_some(rest)
}

fn ipv4(text: &[u8]) -> Option<&[u8]> {
    (0..4).try_fold(text, |rest, index| {
        let rest = if index == 0 { rest } else { like(rest, ".")? };
        let (digits, rest) = rest.split_at(run(&rest[..rest.len().min(3)], |byte| byte.is_ascii_digit()));
        within(digits, 0..=255).filter(|_| !digits.is_empty()).and(Some(rest))
    })
}

/// White space or the end must follow, unless it ends like an IPv4 address. Too few groups are no fault.
fn ipv6(text: &[u8]) -> Option<&[u8]> {
    (text.len() >= 2 && text[0].is_ascii_hexdigit() || text.starts_with(b"::")).then_some(())?;
    let (mut rest, mut groups, mut is_short) = (text, 0, false);
    while !rest.is_empty() && groups < 9 {
        let after = &rest[run(&rest[..rest.len().min(4)], |byte| byte.is_ascii_hexdigit())..];
        if after.starts_with(b".") && groups > 0 {
            rest = ipv4(rest)?;
            break;
        }
        (rest, groups) = (after, groups + 1);
        rest = match rest {
            [b':', b':', ..] if is_short => return None,
            [b':', b':', rest @ ..] => {
                is_short = true;
                rest
            }
            [b':', rest @ ..] => rest,
            [next, ..] if !is_space(*next) => return None,
            _ => break,
        };
    }
    let address = &text[..text.len() - rest.len()];
    (groups + usize::from(is_short) <= 8 && (!address.ends_with(b":") || address.ends_with(b"::"))).then_some(rest)
}

fn clock(text: &[u8]) -> Option<&[u8]> {
    within(like(within(like(within(text, 0..=23)?, ":")?, 0..=59)?, ":")?, 0..=60)
}

/// `Oct  9 10:11:12`, perhaps with a year before the hour, or a colon at its end.
fn bsd_time(text: &[u8]) -> Option<&[u8]> {
    let (month, rest) = text.split_at_checked(3)?;
    MONTHS.chunks(3).find(|known| known.eq_ignore_ascii_case(month))?;
    let rest = like(within(like(rest, "  ").or_else(|| like(rest, " "))?, 1..=31)?, " ")?;
    let rest = clock(within(rest, 1971..=2099).map_or(Some(rest), |rest| like(rest, " "))?)?;
    like(rest, ":").or(Some(rest))
}

fn iso_time(text: &[u8]) -> Option<&[u8]> {
    let day = like(within(like(number(text, 10).1, "-")?, 1..=12)?, "-")?;
    let rest = clock(like(within(day, 1..=31)?, "T")?)?;
    let rest = match like(rest, ".").map_or(rest, |fraction| number(fraction, 10).1) {
        [b'Z', rest @ ..] => rest,
        [b'+' | b'-', offset @ ..] => within(like(within(offset, 0..=23)?, ":")?, 0..=59)?,
        _ => return None,
    };
    matches!(rest, [] | [b' ', ..]).then_some(rest)
}
