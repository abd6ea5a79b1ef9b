//! Any bytes in a quoted cell come back as that cell, and move no other.
#![no_main]

use ringlog_fuzz::escaped;

ringlog_fuzz::target_with!(
    commas = r#"Parse(Csv(columns: ["a", "", "z"]))"#,
    spaces = r#"Parse(Csv(columns: ["a", "", "z"], delimiter: " "))"#,
    numbered = r#"Parse(MmFields(delimiter: ","))"#;
    |data| {
        numbered.parse(data);
        let cell = [b"\"", &escaped(data, b'"', b"\"")[..], b"\""].concat();
        for (csv, delimiter) in [(commas, b','), (spaces, b' ')] {
            csv.parse(data);
            csv.expect(&[&cell[..], &cell, b"1"].join(&delimiter), None, &[("a", data), ("z", b"1")]);
        }
    }
);
