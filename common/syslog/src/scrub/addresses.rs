//! Knows an IP address at the start of a text, as rsyslog's mmanon does. It asks for no word boundary, so that it
//! rather hides too much than too little. Each function returns the address and the length of its text.

pub(super) type Found = Option<(u128, usize)>;

pub(super) fn ipv4(text: &[u8]) -> Found {
    let (mut address, mut rest) = (0, text);
    for index in 0..4 {
        rest = if index == 0 { rest } else { rest.strip_prefix(b".")? };
        let digits;
        (digits, rest) = rest.split_at(rest.iter().take(4).take_while(|byte| byte.is_ascii_digit()).count());
        let number = value(digits, 10);
        (matches!(digits.len(), 1..=3) && number <= 255).then_some(())?;
        address = address << 8 | number;
    }
    Some((address, text.len() - rest.len()))
}

pub(super) fn ipv6(text: &[u8]) -> Found {
    let Groups { count, is_short, end, stop } = groups(text, 8)?;
    let length = match stop {
        Stop::Full => end,
        Stop::LongNumber if is_short && count >= 2 => end - 1,
        Stop::Other if is_short && (end == text.len() || text[end - 1] != b':' || text[..end].ends_with(b"::")) => end,
        _ => return None,
    };
    Some((join(&text[..length], 8), length))
}

/// An IPv6 address that ends like an IPv4 one.
pub(super) fn embedded(text: &[u8]) -> Found {
    let Groups { is_short, end, stop, .. } = groups(text, 7)?;
    (text.get(end) == Some(&b'.') && (is_short || stop == Stop::Full)).then_some(())?;
    let start = text[..end].iter().rposition(|&byte| byte == b':')? + 1;
    let (low, length) = ipv4(&text[start..])?;
    // The last colon counts as an empty group, so `::ffff:1.2.3.4` has its `ffff` one place early, as in rsyslog.
    let high = &text[..if is_short { start } else { start - 1 }];
    Some((join(high, 6) << 32 | low, start + length))
}

struct Groups {
    count: usize,
    /// It has `::`.
    is_short: bool,
    end: usize,
    stop: Stop,
}

#[derive(PartialEq)]
enum Stop {
    Full,
    /// Five digits, which may be a port.
    LongNumber,
    Other,
}

/// Reads up to `most` groups of hexadecimal digits with colons between them. `::` stands for at least one.
fn groups(text: &[u8], most: usize) -> Option<Groups> {
    let (mut count, mut is_short, mut end) = (0, false, 0);
    let stop = loop {
        let follows_colon = end > 0 && text[end - 1] == b':';
        match text[end..].iter().take(5).take_while(|byte| byte.is_ascii_hexdigit()).count() {
            5 => break Stop::LongNumber,
            0 if text.get(end) != Some(&b':') => break Stop::Other,
            0 if follows_colon && is_short => return None,
            0 => (is_short, end) = (is_short || follows_colon, end + 1),
            _ if end == 1 && follows_colon || is_short && count + 1 == most => return None,
            digits => (count, end) = (count + 1, end + digits),
        }
        if count == most {
            break Stop::Full;
        }
    };
    Some(Groups { count, is_short, end, stop })
}

/// The number that `text` stands for, with as many zeros for its `::` as make `places` groups.
fn join(text: &[u8], places: u32) -> u128 {
    let gap = text.windows(2).position(|pair| pair == b"::");
    let (head, tail) = gap.map_or((text, &[][..]), |at| (&text[..at], &text[at + 2..]));
    let read = |text: &[u8]| {
        let groups = text.split(|&byte| byte == b':');
        groups.fold((0, 0), |(number, count), group| (number << 16 | value(group, 16), count + 1))
    };
    let (high, count) = read(head);
    high << (16 * places.saturating_sub(count)) | read(tail).0
}

fn value(digits: &[u8], radix: u32) -> u128 {
    digits.iter().fold(0, |number, &digit| number * radix + char::from(digit).to_digit(radix).unwrap_or(0)).into()
}
