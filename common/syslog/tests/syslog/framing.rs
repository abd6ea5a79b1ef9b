use proptest::prelude::*;
use ringlog_syslog::{Framer, Framing};

use crate::support::seeded;

/// Each read goes to a new framer, which takes over from the one before.
fn framed<'a>(framing: Framing, limit: usize, reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<(Vec<u8>, bool)> {
    let (mut framer, mut messages) = (Framer::new(framing, limit), Vec::new());
    for read in reads {
        framer.feed(read, |bytes, truncated| messages.push((bytes.to_vec(), truncated)));
        let mut saved = Vec::new();
        (framer.pending() > 0).then(|| framer.save(&mut saved));
        framer = Framer::new(framing, limit);
        framer.restore(&saved);
    }
    framer.finish(|bytes, truncated| messages.push((bytes.to_vec(), truncated)));
    assert_eq!(framer.pending(), 0);
    messages
}

/// The messages, with `…` after a truncated one. They must be the same when the stream comes a byte at a time.
fn messages(framing: Framing, limit: usize, stream: &str) -> Vec<String> {
    let whole = framed(framing, limit, [stream.as_bytes()]);
    assert_eq!(whole, framed(framing, limit, stream.as_bytes().chunks(1)));
    whole.into_iter().map(|(bytes, cut)| String::from_utf8(bytes).unwrap() + if cut { "…" } else { "" }).collect()
}

#[test]
fn lines_that_start_with_digits_are_not_counts() {
    let lines = ["2024-11-06 started", "404 not found", "3 <b>x</b>", "12345678901 <13>x", "7", "2 <13>x", "<13>ok"];
    assert_eq!(messages(Framing::Auto, 99, &(lines.join("\n") + "\n")), lines);
}

#[test]
fn framings_mix_on_one_connection() {
    let stream = "7 <13>a\nb<13>c\n5 <13>d\n<13>e\0<13>f";
    assert_eq!(messages(Framing::Auto, 99, stream), ["<13>a\nb", "<13>c", "<13>d", "<13>e", "<13>f"]);
}

#[test]
fn nul_before_lf_gives_no_empty_message() {
    assert_eq!(messages(Framing::Auto, 99, "<13>first\0\n<13>second\n\r\n\n"), ["<13>first", "<13>second"]);
}

#[test]
fn tail_of_an_oversize_message_is_discarded_in_both_framings() {
    let long = format!("<13>{}", "x".repeat(26));
    for stream in [format!("{long}\n<13>next\n"), format!("30 {long}8 <13>next")] {
        assert_eq!(messages(Framing::Auto, 10, &stream), ["<13>xxxxxx…", "<13>next"]);
    }
}

#[test]
fn losing_only_a_line_ending_is_not_truncation() {
    assert_eq!(messages(Framing::Auto, 5, "<13>a\r\n6 <13>b\n"), ["<13>a", "<13>b"]);
}

#[test]
fn lines_keep_every_byte_but_lf() {
    assert_eq!(messages(Framing::Lines, 99, "5 <13>a\r\n\nb\0c\nend"), ["5 <13>a\r", "", "b\0c", "end"]);
}

#[test]
fn counted_framing_needs_no_pri_and_keeps_stray_text() {
    assert_eq!(messages(Framing::OctetCounted, 99, "3 a\nb1 cstray\n2 de"), ["a\nb", "c", "stray", "de"]);
}

#[test]
fn counted_message_cut_off_by_eof_is_flagged() {
    assert_eq!(messages(Framing::Auto, 99, "50 <13>half"), ["<13>half…"]);
}

#[test]
fn pending_counts_the_unfinished_message_with_its_count_and_lost_tail() {
    let mut framer = Framer::new(Framing::Auto, 6);
    for (read, pending) in [("<13>a\n1", 1), ("2 <1", 5), ("3>abcdefg", 14), ("h<1", 2)] {
        framer.feed(read.as_bytes(), |_, _| {});
        assert_eq!(framer.pending(), pending, "after {read:?}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_split_gives_the_same_messages(
        pieces in prop::collection::vec(prop::sample::select(
            vec!["\n", "\0", "\r", " ", "<", ">", "<13>", "0", "1", "5", "12", "5 <1>", "9999999", "text", "long enough text"]
        ), 0..40),
        sizes in prop::collection::vec(1..12usize, 1..8),
        framing in prop::sample::select(vec![Framing::Auto, Framing::Lines, Framing::OctetCounted]),
        limit in 1..40usize,
    ) {
        let stream = pieces.concat().into_bytes();
        let mut rest = stream.as_slice();
        let reads = sizes.iter().cycle().map_while(|size| match rest.len() {
            0 => None,
            left => rest.split_off(..left.min(*size)),
        });
        let split = framed(framing, limit, reads);
        prop_assert!(split.iter().all(|(bytes, _)| bytes.len() <= limit));
        prop_assert_eq!(split, framed(framing, limit, [stream.as_slice()]));
    }
}
