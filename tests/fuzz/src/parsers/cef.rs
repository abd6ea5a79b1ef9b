//! Any bytes, escaped by CEF's rules, come back as one part of the header and as one field.
#![no_main]

use ringlog_fuzz::escaped;

ringlog_fuzz::target_with!(cef = "Parse(Cef)"; |data| {
    cef.parse(data);
    let found = cef.parse(&[b"CEF:0|v|p|1|2|n|3|", data].concat()).expect("a whole header");
    assert!(found.json["cef"]["name"] == "n" && !found.members.iter().any(|(name, _)| name.starts_with(b"cef.")));

    let (name, value) = (escaped(data, b'\\', b"|\\"), escaped(data, b'\\', b"=\\\r\n"));
    let value: Vec<u8> = value.iter().map(|&byte| match byte { b'\n' => b'n', b'\r' => b'r', _ => byte }).collect();
    let text = [b"CEF:0|v|p|1|2|", &name[..], b"|3|a=", &value, b" z=1"].concat();
    cef.expect(&text, Some("cef"), &[("a", data), ("z", b"1")]);
    cef.run(&text, true, |record| {
        let name = record.field(&"cef.name".parse().expect("a path")).map(|name| name.bytes);
        assert!(name == Some(data) || record.fields().are_truncated());
    });
});
