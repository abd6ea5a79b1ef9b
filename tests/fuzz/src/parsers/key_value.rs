//! Any bytes in double quotes come back as one field, even after an apostrophe that could open other quotes.
#![no_main]

use ringlog_fuzz::escaped;

ringlog_fuzz::target_with!(usual = "Parse(KeyValue)", other = r#"Parse(Pairs(delimiter: ";", assign: ":"))"#; |data| {
    usual.parse(data);
    other.parse(data);
    let value = escaped(data, b'\\', b"\"\\");
    usual.expect(&[b"a=\"", &value[..], b"\" z=1"].concat(), None, &[("a", data), ("z", b"1")]);
    other.expect(&[b"a: \"", &value[..], b"\"; z: 1"].concat(), None, &[("a", data), ("z", b"1")]);
    usual.expect(&[b"said \"", &value[..], b"\" z=1"].concat(), None, &[("z", b"1")]);
    let found = usual.parse(&[b"a=' b=\"", &value[..], b"\""].concat()).expect("a pair");
    assert!(found.members.iter().all(|(name, _)| name == b"a" || name == b"b"), "{}", found.json);
});
