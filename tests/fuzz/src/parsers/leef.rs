//! Any bytes but the delimiter come back as one field.
#![no_main]

ringlog_fuzz::target_with!(leef = "Parse(Leef)"; |data| {
    leef.parse(data);
    let found = leef.parse(&[b"LEEF:2.0|v|p|1|2|", data].concat()).expect("a whole header");
    assert!(found.json["leef"]["event_id"] == "2" && !found.members.iter().any(|(name, _)| name.starts_with(b"leef.")));
    for (header, delimiter) in [("1.0|v|p|1|2|", b'\t'), ("2.0|v|p|1|2|", b'\t'), ("2.0|v|p|1|2|x5e|", b'^')] {
        let value: Vec<u8> = data.iter().copied().filter(|&byte| byte != delimiter).collect();
        let text = [b"LEEF:", header.as_bytes(), b"x=", &value, &[delimiter], b"z=1"].concat();
        leef.expect(&text, Some("leef"), &[("x", &value), ("z", b"1")]);
    }
});
