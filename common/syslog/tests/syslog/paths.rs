use std::path::Path;

use proptest::prelude::*;
use ringlog_syslog::*;

use crate::support::*;

fn path(source: &str) -> PathTemplate {
    source.parse().unwrap()
}

fn rendered(input: &Input, template: &PathTemplate, message: impl AsRef<[u8]>) -> String {
    let mut out = Vec::new();
    input.receive(message, |_, record| template.render(record, &paris(), &mut out));
    String::from_utf8(out).unwrap()
}

#[test]
fn fixed_part_of_a_path_is_known() {
    assert_eq!(path("/log/{{a}}").fixed(), Some(Path::new("/log/{a}")));
    assert_eq!(PathTemplate::literal("/log/{a}"), Ok(path("/log/{{a}}")));
    assert_eq!(path("/log/{host}").fixed(), None);
    for (source, base) in [("/log/by-{host}/x", "/log"), ("/{host}", "/"), ("/log/a/b", "/log/a"), ("{host}/x", "")] {
        assert_eq!(path(source).base_dir(), Path::new(base));
    }
}

#[test]
fn senders_text_becomes_one_plain_name() {
    let template = path("/log/{host}/{app}-{date}.log");
    for (host, app, wanted) in
        [("web1", "a/b", "web1/a_b"), ("..", "-", "_./_"), ("../../etc", ".\u{9b}é\x1b", "_._.._etc/__é_")]
    {
        let got = rendered(&Input::network(), &template, format!("<13>1 - {host} {app} - - - x"));
        assert_eq!(got, format!("/log/{wanted}-2026-03-14.log"));
    }
}

#[test]
fn supervisor_refuses_what_no_record_gives() {
    let template = path("/log/{uid}/{host}.{year}-{month}.{severity}");
    assert!(template.could_render(b"/log/1000/web.example.2026-03.err"));
    for (good, bad) in [
        ("1000", "root"),
        ("1000", "01000"),
        ("1000", "+1"),
        ("1000", "4294967296"),
        ("1000", ".."),
        ("1000", ""),
        ("web", ".web"),
        ("web", "a/b"),
        ("web", "a\nb"),
        ("web", ""),
        ("web", &"w".repeat(250)),
        ("03", "13"),
        ("03", "3"),
        ("2026", "26"),
        ("err", "error"),
        ("err", "err/"),
        ("/log", "/etc"),
        ("/log", "/log/"),
    ] {
        let path = "/log/1000/web.2026-03.err".replace(good, bad);
        assert!(!template.could_render(path.as_bytes()), "{path}");
    }
}

#[test]
fn uid_is_read_back_only_where_a_sender_cannot_forge_it() {
    assert_eq!(path("/log/{app}-{uid}.log").uid_in(b"/log/a-0-1000.log"), Some(1000));
    assert_eq!(path("/log/{app}-{uid}-{host}").uid_in(b"/log/a-0-b-1000-h"), None);
    assert_eq!(path("/log/{uid}/{uid}.log").uid_in(b"/log/1/2.log"), None);
    assert_eq!(path("/log/{uid}.log").uid_in(b"/log/_.log"), None);
    assert_eq!(path("/log/{gid}.log").uid_in(b"/log/5.log"), None);
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn no_message_leaves_the_dir(input in any_input(), message in header_soup()) {
        let template = path("/log/{uid}/{msg}/{host}{app}.{time:date}/{pid:2..}{peer}-{facility}");
        let got = rendered(&input, &template, &message);
        let names: Vec<&str> = got.strip_prefix("/log/").unwrap().split('/').collect();
        prop_assert_eq!(names.len(), 4);
        for name in names {
            prop_assert!((1..=220).contains(&name.len()) && !name.starts_with('.') && !name.contains(char::is_control));
        }
        prop_assert!(template.could_render(got.as_bytes()), "{}", got);
        prop_assert_eq!(template.uid_in(got.as_bytes()), input.envelope.sender.map(|sender| sender.uid));
    }
}
