//! A scrubbed record is still whole, and nothing of what was to go is left in it.
#![no_main]

use std::net::{Ipv4Addr, Ipv6Addr};

ringlog_fuzz::target_with!(
    utf8 = r#"Scrub(InvalidUtf8("?"))"#,
    ascii = r#"Scrub(Unprintable(" "))"#,
    space = "Scrub(FirstSpace)",
    zero = "Scrub(Addresses())",
    mixed = r#"Scrub(Addresses(ipv4: (bits: 32, mode: Overwrite("x")), ipv6: (bits: 7, mode: Random),
        embedded: (bits: 128, mode: Keyed("0123456789abcdef"))))"#;
    |data| {
        [&mut *utf8, ascii, space, zero, mixed][data.len() % 5].run(data, false, ringlog_fuzz::check_rendering);
        utf8.run(data, true, |record| assert!(str::from_utf8(record.msg()).is_ok() && record.msg().len() == data.len()));
        let Some((bytes, rest)) = data.split_first_chunk::<16>() else { return };
        let (ipv4, ipv6) = (Ipv4Addr::new(bytes[0], bytes[1], bytes[2], bytes[3]), Ipv6Addr::from(*bytes));
        let groups = ipv6.segments();
        let end = if ipv6.to_string().contains('.') { "0.0.0.0" } else { "0:0" };
        let wanted = format!(" {}.{}.0.0 {:x}:{:x}:0:0:0:0:{end}", bytes[0], bytes[1], groups[0], groups[1]);
        zero.run(&[rest, format!(" {ipv4} {ipv6}").as_bytes()].concat(), true, |record| {
            assert!(record.truncated() || record.msg().ends_with(wanted.as_bytes()));
        });
    }
);
