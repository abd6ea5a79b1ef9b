//! Any bytes in a parameter come back as that one field.
#![no_main]

ringlog_fuzz::target_with!(
    own = "ParseField(from: Msg, with: StructuredData)",
    rsyslogs = "ParseField(from: Msg, with: MmPStrucData(lower_case: true))";
    |data| {
        own.parse(data);
        rsyslogs.parse(data);
        let value = ringlog_fuzz::escaped(data, b'\\', b"\"\\]");
        let text = [b"[id a=\"", &value[..], b"\"][fields@32473 a=\"", &value, b"\" z=\"1\"]"].concat();
        own.expect(&text, Some("id"), &[("a", data), ("z", b"1")]);
    }
);
