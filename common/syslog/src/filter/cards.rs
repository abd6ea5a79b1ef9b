//! Finds the numbers of payment cards.

use std::ops::{Range, RangeInclusive};

const DIGITS: RangeInclusive<usize> = 13..=19;
/// So many of the last digits stay, as on a receipt.
const SHOWN_DIGITS: usize = 4;
/// Cards are printed in groups of at least so many digits, but for the last.
const MIN_GROUP_DIGITS: usize = 4;

/// Gives `found` the part to hide of each number of 13 to 19 digits that starts with 2 to 6 and passes Luhn's check.
/// It may be in groups with a space or a hyphen between them, and other numbers may stand beside it.
pub(super) fn each_card(text: &[u8], mut found: impl FnMut(Range<usize>)) {
    let run_end = |start: usize| start + text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut start = 0;
    while let Some(gap) = text[start..].iter().position(u8::is_ascii_digit) {
        start += gap;
        let (mut group, mut digits) = (start..run_end(start), 0);
        let first_end = group.end;
        while matches!(text[start], b'2'..=b'6') && digits + group.len() <= *DIGITS.end() {
            digits += group.len();
            let number = &text[start..group.end];
            if DIGITS.contains(&digits) && passes_luhn(number) {
                let mut places = (start..group.end).rev().filter(|&at| text[at].is_ascii_digit());
                found(start..places.nth(SHOWN_DIGITS).map_or(start, |last| last + 1));
            }
            if group.len() < MIN_GROUP_DIGITS || !matches!(text[group.end..], [b' ' | b'-', b'0'..=b'9', ..]) {
                break;
            }
            group = group.end + 1..run_end(group.end + 1);
        }
        start = first_end;
    }
}

fn passes_luhn(number: &[u8]) -> bool {
    let digits = number.iter().rev().filter(|byte| byte.is_ascii_digit()).map(|byte| u32::from(byte - b'0'));
    let weighted = digits.zip([1, 2].into_iter().cycle()).map(|(digit, weight)| digit * weight);
    weighted.map(|product| product / 10 + product % 10).sum::<u32>().is_multiple_of(10)
}
