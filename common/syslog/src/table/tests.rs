use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{CompiledTable, TablePlace, TableSource, TableSyntax, Tables};

const CSV: TableSyntax = TableSyntax::Csv { key: None, delimiter: b',' };
const JSON: TableSyntax = TableSyntax::Json { key: None };

fn source(syntax: TableSyntax<'_>) -> TableSource<'_> {
    TableSource { syntax, default: None, ignores_case: false }
}

fn attach(image: Vec<u8>) -> Tables {
    let place = TablePlace { name: "t".to_owned(), length: image.len(), ..TablePlace::default() };
    Tables::new(image, &[place])
}

fn table(syntax: TableSyntax, text: &str) -> Tables {
    attach(source(syntax).compile(text.as_bytes(), 7).unwrap().image)
}

/// The value as JSON, or `-`.
fn get(tables: &Tables, key: &str) -> String {
    let Some(value) = tables.get(tables.find("t").unwrap(), key.as_bytes()) else { return "-".to_owned() };
    let mut json = Vec::new();
    value.write_json(&mut json);
    String::from_utf8_lossy(&json).into_owned()
}

#[test]
fn csv_is_read_however_it_was_saved() {
    let plain = "\n id , Name,note,\n\n1,ann,\"a, \"\"b\"\"\n c\",\n,,,\n 2 , \" bob \" ,,\n3,c\"d,é,x";
    for text in [plain.to_owned(), format!("\u{feff}{}\r\n", plain.replace('\n', "\r\n"))] {
        let users = table(CSV, &text);
        assert_eq!(get(&users, "1"), r#"{"Name":"ann","note":"a, \"b\"\n c"}"#);
        assert_eq!(get(&users, "2"), r#"{"Name":" bob ","note":""}"#);
        assert_eq!(get(&users, "3"), r#"{"Name":"c\"d","note":"é"}"#);
        assert_eq!([get(&users, "4"), get(&users, ""), get(&users, "id")], ["-"; 3]);
    }
    let by_name = table(TableSyntax::Csv { key: Some("name"), delimiter: b'\t' }, "id\tName\r\tann\r7\tbob\r");
    assert_eq!([get(&by_name, "ann"), get(&by_name, "bob")], [r#"{"id":""}"#, r#"{"id":"7"}"#]);
}

#[test]
fn json_values_keep_their_types_and_numbers_their_text() {
    let text = r#"{"a": 1.50, "b\u00e9": "x\ny", "c": [true, null, {"d": 12345678901234567890123}], "e": null}"#;
    let values = table(JSON, text);
    let wanted = ["1.50", r#""x\ny""#, r#"[true,null,{"d":12345678901234567890123}]"#, "null", "-"];
    assert_eq!(["a", "bé", "c", "e", "f"].map(|key| get(&values, key)), wanted);
    let rows = table(TableSyntax::Json { key: Some("id") }, r#"[{"id": 7, "n": "x"}, {"n": [1], "id": "::1"}]"#);
    assert_eq!([get(&rows, "7"), get(&rows, "0::1")], [r#"{"n":"x"}"#, r#"{"n":[1]}"#]);
}

#[test]
fn longest_prefix_wins_in_each_family_beside_text_keys() {
    let text = r#"{"0.0.0.0/0": 0, "10.9.9.9/8": 8, "10.1.0.0/16": 16, "10.1.2.3": 32, "2001:db8::/32": 6,
        "::ffff:192.168.0.0/112": 4, "255.255.255.255": 255, "host": 1, "10.1.2.3/index": 2}"#;
    let networks = table(JSON, text);
    let keys = ["11.0.0.0", "10.0.0.0", "10.1.2.2", "10.1.2.3", "10.1.2.4", "10.2.0.0", "::ffff:10.1.0.1"];
    assert_eq!(keys.map(|key| get(&networks, key)), ["0", "8", "16", "32", "16", "8", "16"]);
    let keys = ["2001:DB8:0::1", "2001:db9::", "192.168.4.4", "255.255.255.255", "host", "10.1.2.3/index", "10.1"];
    assert_eq!(keys.map(|key| get(&networks, key)), ["6", "-", "4", "255", "1", "2", "-"]);
}

#[test]
fn default_answers_other_keys_and_case_can_be_ignored() {
    let source = TableSource { syntax: JSON, default: Some(r#"{"zone":"none"}"#), ignores_case: true };
    let hosts = attach(source.compile(br#"{"Web1": 1}"#, 0).unwrap().image);
    assert_eq!(get(&hosts, "wEB1"), "1");
    assert_eq!([get(&hosts, "web2"), get(&hosts, &"W".repeat(5000))], [r#"{"zone":"none"}"#; 2]);
    assert_eq!(get(&attach(source.without_rows().unwrap().image), "web1"), r#"{"zone":"none"}"#);
    assert_eq!(get(&table(JSON, r#"{"Web1": 1}"#), "web1"), "-");
}

#[test]
fn first_of_a_repeated_key_counts_and_the_others_are_named() {
    let text = "k,v\na,1\n10.0.0.0/8,2\na,1\n10.1.0.0/8,3\n,4\na,5\n";
    let CompiledTable { image, rows, warnings } = source(CSV).compile(text.as_bytes(), 0).unwrap();
    let repeated = "5: this row gives an earlier key another value, and is left out (2 such rows in all)";
    assert_eq!((rows, warnings), (2, vec![repeated.into(), "6: this row has an empty key, and is left out".into()]));
    assert_eq!(["a", "10.1.1.1"].map(|key| get(&attach(image.clone()), key)), [r#"{"v":"1"}"#, r#"{"v":"2"}"#]);
}

#[test]
fn each_fault_names_its_line() {
    let (keyed, rsyslog) = (TableSyntax::Json { key: Some("id") }, TableSyntax::Rsyslog);
    let long = format!("k,v\na,{}\n", "x".repeat(70_000));
    let long_key = format!("k\n\n{}\n", "x".repeat(1025));
    let deep = format!("{{\n\"a\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let cases: [(TableSyntax, &[u8], &str); 22] = [
        (CSV, b"k,v\r\na,\"1\r\n2\"\r\nb\r\n", "4: the header has 2 cells and this row 1"),
        (CSV, b"k,v\ra,1\rb,\"2\r", "3: this quote is never closed"),
        (CSV, b"k,v\na,\"1\"x\n", "2: text follows a closing quote"),
        (CSV, b"\nk,v,v\n", "2: two columns are called \"v\""),
        (CSV, b"k;v\na;1\n", "1: the header is a single cell with ';'"),
        (CSV, b"k,v\n10.0.0.0/33,1\n", "2: \"10.0.0.0/33\" is not a network"),
        (CSV, b"k,v\n10.0.0.256/24,1\n", "2: \"10.0.0.256/24\" is not a network"),
        (CSV, b"k,v\n\na,\xe9\n", "3: this line is not UTF-8"),
        (CSV, b"\xff\xfek\0", "1: the file is saved as UTF-16"),
        (CSV, b" \n", "1: the file is empty"),
        (CSV, long.as_bytes(), "2: this value does not fit"),
        (CSV, long_key.as_bytes(), "3: this key has 1025 bytes"),
        (TableSyntax::Csv { key: Some("ip"), delimiter: b',' }, b"k,v\n", "1: the header has no column \"ip\""),
        (JSON, b"{\n\"a\": 1,\n\"b\" 2}", "3: this is not JSON"),
        (JSON, b"{\n\"a\": [\n\"\\ud800\"]}", "3: this is not JSON"),
        (JSON, deep.as_bytes(), "2: this value does not fit"),
        (JSON, b"[]", "1: this is an array"),
        (keyed, b"[{\"id\": 1},\n{\"x\": 1}]", "2: this row has no text or number under \"id\""),
        (rsyslog, b"{\"version\": 1,\n\"type\": \"regex\", \"table\": []}", "2: this type of table"),
        (rsyslog, b"{\"table\": [\n{\"index\": \"a\"}]}", "2: this row lacks"),
        (rsyslog, b"{\"type\": \"array\", \"table\": [\n{\"index\": \"a\", \"value\": 1}]}", "2: this index is no"),
        (rsyslog, b"{\"version\": 2, \"table\": []}", "1: this version"),
    ];
    for (syntax, text, wanted) in cases {
        let error = source(syntax).compile(text, 0).expect_err(wanted).to_string();
        assert!(error.starts_with(wanted) && error.contains("; "), "{error}");
    }
}

#[test]
fn rsyslogs_three_types_match_texts_numbers_and_ranges() {
    let rows = r#""table": [{"index": 5, "value": "five"}, {"index": "6", "value": 6}], "nomatch": "no""#;
    let answers = |kind: &str| {
        let tables = table(TableSyntax::Rsyslog, &format!(r#"{{"type": "{kind}", {rows}}}"#));
        ["4", "5", "05x", "6", "7", "x"].map(|key| get(&tables, key).replace('"', "")).join(" ")
    };
    assert_eq!(answers("string"), "no five no 6 no no");
    assert_eq!(answers("array"), "no five five 6 no no");
    assert_eq!(answers("sparseArray"), "no five five 6 6 no");
}

#[test]
fn what_rsyslog_reads_otherwise_is_named() {
    let compile = |kind: &str, index: &str, value: &str| {
        let rows = format!("{{\"index\": 1, \"value\": 1}},\n{{\"index\": {index}, \"value\": {value}}}");
        let text = format!("{{\n\"type\": \"{kind}\", \"table\": [{rows}]}}");
        source(TableSyntax::Rsyslog).compile(text.as_bytes(), 0).unwrap()
    };
    assert_eq!(compile("array", "2", "2").warnings, [""; 0]);
    assert!(compile("array", "3", "3").warnings.concat().starts_with("2: this array has gaps"));
    assert!(compile("string", "3", "[3]").warnings.concat().starts_with("3: an object or array"));
    let sparse = compile("sparseArray", "3232235520", "192");
    assert!(sparse.warnings.concat().starts_with("2: numbers from 2147483648 on"));
    let tables = attach(sparse.image);
    assert_eq!(
        ["3232235519", "3232235520", "4294967295"].map(|key| get(&tables, key)),
        [r#""1""#, r#""192""#, r#""192""#]
    );
}

/// Few bits vary, so that networks nest and touch, also at both ends of the address space.
fn address() -> impl Strategy<Value = IpAddr> {
    (any::<bool>(), any::<bool>(), 0..16u32, 0..16u32).prop_map(|(is_ipv6, is_high, top, bottom)| {
        let middle = if is_high { u128::MAX } else { 0 };
        match is_ipv6 {
            true => Ipv6Addr::from_bits(u128::from(top) << 124 | middle >> 8 << 4 | u128::from(bottom)).into(),
            false => Ipv4Addr::from_bits(top << 28 | (middle as u32) >> 8 << 4 | bottom).into(),
        }
    })
}

fn network() -> impl Strategy<Value = IpNet> {
    (address(), 0..6u8, any::<bool>()).prop_map(|(address, bits, is_long)| {
        IpNet::new(address, if is_long { IpNet::from(address).max_prefix_len() - bits } else { bits }).unwrap()
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..Config::default() })]

    #[test]
    fn networks_give_what_a_search_of_every_row_gives(
        networks in prop::collection::vec(network(), 0..300),
        addresses in prop::collection::vec(address(), 50),
    ) {
        let rows: String = networks.iter().enumerate().map(|(row, network)| format!("{network},{row}\n")).collect();
        let tables = table(CSV, &format!("net,row\n{rows}"));
        for address in addresses {
            let holding = networks.iter().enumerate().filter(|(_, network)| network.contains(&address));
            let best = holding.rev().max_by_key(|(_, network)| network.prefix_len());
            let wanted = best.map_or("-".to_owned(), |(row, _)| format!(r#"{{"row":"{row}"}}"#));
            prop_assert_eq!(get(&tables, &address.to_string()), wanted);
        }
    }

    #[test]
    fn damaged_image_gives_some_answer(damage in prop::collection::vec(any::<(u16, u8)>(), 1..40), cut in 0..40usize) {
        let text = r#"{"a": {"b": [1]}, "c": 2, "10.0.0.0/8": 3, "::/1": 4}"#;
        let mut image = source(JSON).compile(text.as_bytes(), 0).unwrap().image;
        image.truncate(image.len() - cut);
        let length = image.len();
        damage.into_iter().for_each(|(at, byte)| image[usize::from(at) % length] = byte);
        let tables = attach(image);
        for key in ["a", "c", "d", "10.1.1.1", "::1", ""] {
            get(&tables, key);
        }
    }

    #[test]
    fn any_file_is_compiled_or_refused(text in r#"(["{}\[\],:;\r\n \\aé1]|"index"|"table"|"value"|::/1){0,24}"#) {
        for syntax in [CSV, JSON, TableSyntax::Json { key: Some("index") }, TableSyntax::Rsyslog] {
            drop(source(syntax).compile(text.as_bytes(), 0));
        }
    }
}

/// Prints the figures of docs/tables.md.
#[test]
#[ignore = "a measurement"]
fn million_rows_are_compiled_and_searched() {
    let scattered = |row: u32| row.wrapping_mul(0x9e37_79b1);
    let kinds: [(_, &dyn Fn(u32) -> String, _); 3] = [
        ("text", &|row| format!("host-{}.example.org", scattered(row)), ""),
        ("IPv4", &|row| Ipv4Addr::from_bits(scattered(row) << 4).to_string(), "/28"),
        ("IPv6", &|row| Ipv6Addr::from_bits(0x2001 << 112 | u128::from(scattered(row)) << 80).to_string(), "/48"),
    ];
    for (kind, key, prefix) in kinds {
        let rows: String = (0..1_000_000).map(|row| format!("{}{prefix},team-{row},dmz\n", key(row))).collect();
        let (text, keys) =
            (format!("key,owner,zone\n{rows}"), Vec::from_iter((0..1_000_000).map(|row| key(row * 999 % 1_000_000))));
        let start = std::time::Instant::now();
        let image = source(CSV).compile(text.as_bytes(), 0).unwrap().image;
        let (compiling, megabytes, tables) = (start.elapsed(), image.len() >> 20, attach(image));
        let (id, start) = (tables.find("t").unwrap(), std::time::Instant::now());
        assert!(keys.iter().all(|key| tables.get(id, key.as_bytes()).is_some()));
        println!("{kind}: compiled in {compiling:.2?} to {megabytes} MiB; {:?} a look-up", start.elapsed() / 1_000_000);
    }
}
