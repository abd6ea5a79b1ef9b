//! Any split of a stream gives the same messages, none past the limit.
#![no_main]

use ringlog_syslog::{Framer, Framing};

fn messages<'a>(framing: Framing, limit: usize, pieces: impl Iterator<Item = &'a [u8]>) -> Vec<(Vec<u8>, bool)> {
    let (mut framer, mut found) = (Framer::new(framing, limit), Vec::new());
    let mut keep = |message: &[u8], truncated: bool| found.push((message.to_vec(), truncated));
    pieces.for_each(|piece| framer.feed(piece, &mut keep));
    framer.finish(keep);
    found
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [kind, limit, step, stream @ ..] = data else { return };
    let framing = [Framing::Auto, Framing::Lines, Framing::OctetCounted][usize::from(*kind) % 3];
    let limit = 16 + usize::from(*limit);
    let whole = messages(framing, limit, [stream].into_iter());
    assert!(whole.iter().all(|(message, _)| message.len() <= limit));
    assert_eq!(whole, messages(framing, limit, stream.chunks(1 + usize::from(*step))));
});
