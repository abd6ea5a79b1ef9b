//! Telling from its first bytes that a file does not hold lines which can be read as they are.

/// Enough for every test here.
pub const HEAD_BYTES: usize = 16;

const SIGNATURES: [(&[u8], &str); 13] = [
    (b"\x1f\x8b", "compressed with gzip"),
    (b"\x1f\x9d", "compressed with compress"),
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"\x5d\0\0", "compressed with lzma"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\x04\x22\x4d\x18", "compressed with lz4"),
    (b"\x89LZO\0", "compressed with lzop"),
    (b"LZIP\x01", "compressed with lzip"),
    (b"PK\x03\x04", "a compressed zip archive"),
    (b"\xff\xfe\0\0", "UTF-32"),
    (b"\0\0\xfe\xff", "UTF-32"),
    (b"\xff\xfe", "UTF-16"),
    (b"\xfe\xff", "UTF-16"),
];

/// Completes "it is ...", for a file that begins with `head` and is not plain text.
pub fn foreign(head: &[u8]) -> Option<&'static str> {
    let signed = SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)).map(|(_, name)| *name);
    let is_bzip2 = matches!(head, [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
        if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90"));
    // Without a byte order mark, UTF-16 shows only where it is Latin: every other byte is zero.
    let units = head.as_chunks::<2>().0;
    let is_utf16 = |high: usize| units.len() >= 2 && units.iter().all(|unit| unit[high] == 0 && unit[1 - high] != 0);
    signed.or(is_bzip2.then_some("compressed with bzip2")).or((is_utf16(0) || is_utf16(1)).then_some("UTF-16"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_holes_are_not_taken_for_another_encoding() {
        let plain: [&[u8]; 6] = [b"", b"BZh9 is a word\n", b"\xef\xbb\xbfmarked\n", &[0; 16], b"a\0b\n", b"caf\xe9\n"];
        assert_eq!(plain.map(foreign), [None; 6]);
        assert_eq!([b"o\0k\0\n\0", b"\0o\0k\0\n"].map(|head| foreign(head)), [Some("UTF-16"); 2]);
    }
}
