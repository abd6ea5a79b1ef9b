//! A short cut for the header that most network messages have: `<PRI>Mmm dd hh:mm:ss host app[pid]: `.
//!
//! It takes only what the general rules would read in the same way, and leaves everything else to them.

use wide::u8x16;
use zerocopy::FromZeros;

use super::calendar::Calendar;
use crate::record::{BOM, Header, Span, flag};
use crate::scan::{self, is, within};
use crate::time::PLAIN_STAMP_BYTES;

/// The host and tag must end within so many bytes.
const NAMES_BYTES: usize = 48;
/// Those, and room to look at the bytes that follow without a check of the length.
const WINDOW_BYTES: usize = PLAIN_STAMP_BYTES + NAMES_BYTES + 4;

/// The header of `raw`, whose PRI ends at `start`, but for its priority and length.
#[inline(always)]
pub(super) fn read(raw: &[u8], start: usize, calendar: &mut Calendar, received: i64) -> Option<Header> {
    let (stamp, text) = raw[start..].first_chunk::<WINDOW_BYTES>()?.split_first_chunk::<PLAIN_STAMP_BYTES>()?;
    if stamp[3] != b' ' {
        return None;
    }
    let mut stops = !scan::marks::<NAMES_BYTES>(text.first_chunk()?, |bytes| {
        within(bytes | u8x16::splat(0x20), b'a', b'z') | within(bytes, b'-', b'9') | is(bytes, b'_')
    });
    let mut next_stop = || {
        let stop = stops.trailing_zeros() as usize;
        stops &= stops.wrapping_sub(1);
        (stop < NAMES_BYTES).then_some(stop)
    };
    let (host_end, app_end) = (next_stop()?, next_stop()?);
    if text[host_end] != b' ' || !is_plain_host(&text[..host_end]) || !text[host_end + 1].is_ascii_alphabetic() {
        return None;
    }
    let at = start + PLAIN_STAMP_BYTES;
    let (pid, colon) = match text[app_end] {
        b'[' => {
            let end = next_stop()?;
            if text[end] != b']' || end == app_end + 1 {
                return None;
            }
            (Span::written(at + app_end + 1..at + end), end + 1)
        }
        // CEF and LEEF are no tags.
        _ if text[app_end - 1] == b'F' => return None,
        _ => (Span::default(), app_end),
    };
    if text[colon..colon + 2] != *b": " || text[colon + 2] == BOM[0] {
        return None;
    }
    let (micros, offset_minutes) = calendar.resolve_plain(stamp, received)?;
    let body_start = at + host_end + 1;
    Some(Header {
        msg_start: ((at + colon + 2) as u32).into(),
        micros: micros.into(),
        offset_minutes: offset_minutes.into(),
        flags: (flag::PLAIN | flag::TAG_COLON).into(),
        body_start: (body_start as u16).into(),
        msg_lead: 1,
        names: [Span::written(at..at + host_end), Span::written(body_start..at + app_end), pid, Span::default()],
        ..Header::new_zeroed()
    })
}

/// Whether `word` cannot be a year or a zone.
#[inline(always)]
fn is_plain_host(word: &[u8]) -> bool {
    match word {
        [b'a'..=b'z', ..] => true,
        [b'U', b'T', b'C', ..] | [b'G', b'M', b'T', ..] => false,
        [first, _, _, _, _, ..] => first.is_ascii_alphanumeric(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use crate::{Envelope, Field, Format, Formatter, Message, ParseSettings, Parser, Record};

    fn described(record: &Record<'_>) -> String {
        let mut text = Vec::new();
        for format in [Format::Rfc5424, Format::Traditional, Format::Rfc3339] {
            Formatter::new(&format, TimeZone::UTC).write(record, &mut text);
        }
        for field in [Field::Tag, Field::SpacedMsg, Field::FromHost] {
            let value = record.value(&field, &mut Vec::new()).to_vec();
            text.extend(value);
        }
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn short_cut_agrees_with_the_general_rules() {
        let stamp = "(Mar 14|Mar 14|Mar  4|Feb 30|Max 14) (09|09|09|24):(26|58):(07|07|59|60|61|x7)[ ]";
        let word = "(web|web|a/b|w-|WEB-1|10.0.0.1|2024|UTC|UTC-05|-0330|WEST|CEF|12|é|x{20}|)";
        let tag_end = r"(: |: |\[7\]: |\[7\]: |\[a\]: |\[\]: |\[7\] |:| )";
        let pattern = format!("<13>{stamp}{word}( | | |: ){word}{tag_end}(\u{feff}|%A|)t{{50}}");
        let config =
            Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let parsers = std::cell::RefCell::new([false, true].map(|header_by_position| {
            let settings = ParseSettings { header_by_position, ..ParseSettings::default() };
            let parser = || Parser::new(&settings, "machine", TimeZone::UTC).unwrap();
            (parser(), Parser { expects_usual: false, ..parser() })
        }));
        proptest!(config, |(text in prop::string::string_regex(&pattern).unwrap(), day in 20_500..20_502i64, mode in 0..2usize)| {
            let (quick, general) = &mut parsers.borrow_mut()[mode];
            let envelope = Envelope { received: day * 86_400_000_000, peer: "::1".parse().ok(), ..Envelope::default() };
            let message = Message { bytes: text.as_bytes(), truncated: false };
            let mut quickest = None;
            quick.parse_usual(&envelope, message, |record| quickest = Some(described(record)));
            let [quick, general] = [quick, general].map(|parser| described(&parser.parse(&envelope, message, None)));
            prop_assert!(quickest.is_none_or(|quickest| quickest == general));
            prop_assert_eq!(quick, general);
        });
    }
}
