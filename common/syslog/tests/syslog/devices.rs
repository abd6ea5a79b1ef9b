//! What real devices send. The messages and the expected values are model-written and model-labelled.

use ringlog_syslog::{Format, Framer, Framing};
use serde_json::{Value, json};

use crate::support::{Input, micros};

fn bytes_of(case: &Value) -> Vec<u8> {
    let Some(hex) = case["input_hex"].as_str() else { return case["input"].as_str().unwrap().into() };
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn every_sample_message_is_read_as_labelled() {
    let cases: Vec<Value> =
        include_str!("../fixtures/model-labelled-messages.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(cases.len(), 46);
    for case in cases {
        let mut messages = vec![bytes_of(&case)];
        if case["transport"] == "tcp" {
            Framer::new(Framing::Auto, 999).feed(&messages.remove(0), |bytes, _| messages.push(bytes.to_vec()));
        }
        let is_local = case["transport"] == "unix";
        assert_eq!(messages.len(), 1, "{case}");
        let got = if is_local { Input::local() } else { Input::network() }.json(&messages[0]);
        for (key, wanted) in case["expect"].as_object().unwrap() {
            let is_right = match key.as_str() {
                "facility" => *wanted == got["pri"].as_u64().unwrap() / 8,
                "severity" => *wanted == got["pri"].as_u64().unwrap() % 8,
                "host" if wanted.is_null() => got["host"] == if is_local { "box.example.org" } else { "192.0.2.9" },
                "time" => micros(wanted.as_str().unwrap()) == micros(got["time"].as_str().unwrap()),
                "msg_contains" => got["msg"].as_str().unwrap().contains(wanted.as_str().unwrap()),
                _ => got[key] == *wanted,
            };
            assert!(is_right, "{}: {key} should be {wanted} in {got}", case["id"]);
        }
    }
}

/// Each row is a message, then `=>`, then its time, host, app, pid and text. `now` is the time of receipt.
fn assert_read(input: &Input, rows: &str) {
    for row in rows.trim().lines() {
        let (message, wanted) = row.trim().split_once(" => ").unwrap();
        let got = input.show(message, "{time}|{host}|{app}|{pid}|{msg}");
        assert_eq!(got.replace("2026-03-14T09:30:00.123456+01:00", "now").replace("192.0.2.9", "peer"), wanted);
    }
}

#[test]
fn cisco_headers_are_read_in_all_their_orders() {
    let rows = "
        <189>52: 000052: *Mar  1 00:01:02.003: %LINK-3-UPDOWN: up => now|peer|||%LINK-3-UPDOWN: up
        <189>52: sw1: 000052: Mar  1 2025 00:01:02 PST: %A-1-B: x => 2025-03-01T00:01:02-08:00|sw1|||%A-1-B: x
        <189>7: 10.0.0.1: Mar  1 00:01:02 XYZT: %A-1-B: x => 2026-03-01T00:01:02+01:00|10.0.0.1|||%A-1-B: x
        <189>sw1: 2024 Feb 13 08:15:42.123 CET: %A-1-B: x => 2024-02-13T08:15:42.123+01:00|sw1|||%A-1-B: x
        <189>2024 Feb 13 08:15:42 nexus1 %A-1-B: x => 2024-02-13T08:15:42+01:00|nexus1|||%A-1-B: x
        <166>May 03 2024 11:22:09: %ASA-6-1: x => 2024-05-03T11:22:09+02:00|peer|||%ASA-6-1: x
        <166>May 03 2024 11:22:09 FW: %ASA-6-1: x => 2024-05-03T11:22:09+02:00|FW|||%ASA-6-1: x
        <166>2024-05-03T11:22:09Z fw1 : %FTD-6-1: x => 2024-05-03T11:22:09Z|fw1|||%FTD-6-1: x
        <189>9: Mar  1 00:01:02.123 Berlin: %A-1-B: x => 2026-03-01T00:01:02.123+01:00|peer|||%A-1-B: x
        <189>sw1: Mar  1 00:01:02 Berlin: %A-1-B: x => 2026-03-01T00:01:02+01:00|sw1|||%A-1-B: x
        <166>:Mar  1 00:01:02 UTC: %ASA-6-1: x => 2026-03-01T00:01:02+00:00|peer|||%ASA-6-1: x
        <189>52: sw1: .Mar  1 00:01:02: %A-1-B: x => 2026-03-01T00:01:02+01:00|sw1|||%A-1-B: x
        <189>*Mar  1 00:01:02 sw1 %A-1-B: x => now|sw1|||%A-1-B: x
        <189>8: LC/0/1/CPU0:Mar  1 00:01:02.5 UTC: ifmgr[3]: %A-1-B : x => 2026-03-01T00:01:02.5+00:00|peer|ifmgr|3|%A-1-B : x
        <189>8: r1: RP/0/0/CPU0:2025 Mar  1 00:01:02.5 : bgp[3]: %A-1-B : x => 2025-03-01T00:01:02.5+01:00|r1|bgp|3|%A-1-B : x
        <189>8: cm1: Mar 01 2025 12:01:02 AM.5 UTC :  %UC_A-1-B: x => 2025-03-01T00:01:02.5+00:00|cm1|||%UC_A-1-B: x
        <189>8: sw1: 00:04:31: %A-1-B: x => now|sw1|||%A-1-B: x
        <189>8: sw1: %A-1-B: x => now|sw1|||%A-1-B: x
        <166>%ASA-6-1: x => now|peer|||%ASA-6-1: x
        <189>12: 1w2d: %A-1-B: x => now|peer|||12: 1w2d: %A-1-B: x";
    assert_read(&Input::network(), rows);
}

#[test]
fn years_and_zones_are_not_hosts_and_hosts_are_not_zones() {
    let rows = "
        <13>Mar 14 09:26:07 UTC 2025 h a: x => 2025-03-14T09:26:07+00:00|h|a||x
        <13>Fri Mar 14 09:26:07 2025 h a: x => 2025-03-14T09:26:07+01:00|h|a||x
        <13>Mar 14 09:26:07 -0330 h a: x => 2026-03-14T09:26:07-03:30|h|a||x
        <13>Mar 14 09:26:07 EST h a: x => 2026-03-14T09:26:07-05:00|h|a||x
        <13>Mar 14 09:26:07 WEST a[1]: x => 2026-03-14T09:26:07+01:00|WEST|a|1|x
        <13>Mar 14 09:26:07 PM a[1]: x => 2026-03-14T09:26:07+01:00|PM|a|1|x
        <13>Mar 14 09:26:07 PM h a: x => 2026-03-14T21:26:07+01:00|h|a||x
        <13>Mar 14 12:26:07 PM h a: x => 2026-03-14T12:26:07+01:00|h|a||x
        <13>1700000000.500000000 mx1 flows x => 2023-11-14T22:13:20.500000Z|mx1|||flows x
        <13>1 2025-03-14 09:26:07 h a 7 - - x => 2025-03-14T09:26:07+01:00|h|a|7|x
        <13>Mar 14 09:26:07 CRON: x => 2026-03-14T09:26:07+01:00|peer|CRON||x
        <13>Mar 14 09:26:07 2001:db8:: a: x => 2026-03-14T09:26:07+01:00|2001:db8::|a||x
        <13>Mar 14 09:26:07 fe80::1%eth0 a: x => 2026-03-14T09:26:07+01:00|fe80::1%eth0|a||x
        <13>Mar 14 09:26:07 (none) a: x => 2026-03-14T09:26:07+01:00|(none)|a||x
        <13> MAR 4 09:26:07.5 h a: x => 2026-03-04T09:26:07.5+01:00|h|a||x
        <13>2025-03-14 09:26:07 h1 a[1]: x => 2025-03-14T09:26:07+01:00|h1|a|1|x";
    assert_read(&Input::network(), rows);
}

#[test]
fn word_after_the_time_is_not_always_the_host() {
    let rows = "
        <13>Mar 14 09:26:07 Message forwarded from aix01: sshd[7]: x => 2026-03-14T09:26:07+01:00|aix01|sshd|7|x
        <13>Mar 14 09:26:07 Message forwarded from afar => 2026-03-14T09:26:07+01:00|peer|||Message forwarded from afar
        <13>Mar 14 09:26:07 last message repeated 3 times => 2026-03-14T09:26:07+01:00|peer|||last message repeated 3 times
        <13>2026-03-14T09:26:07Z In(166) Hostd[7]: x => 2026-03-14T09:26:07Z|peer|||In(166) Hostd[7]: x
        <13>Mar 14 09:26:07  r1 mgd[7]: x => 2026-03-14T09:26:07+01:00|r1|mgd|7|x
        <13>Mar 14 09:26:07  link is up => 2026-03-14T09:26:07+01:00|peer||| link is up
        <13>Mar 14 2026 09:26:07+08:00 HUAWEI %%01SHELL/5/A: x => 2026-03-14T09:26:07+08:00|HUAWEI|||%%01SHELL/5/A: x";
    assert_read(&Input::network(), rows);
}

#[test]
fn text_in_doubt_stays_whole() {
    let rows = r#"
        <13>myapp: 2024-01-01 12:00:00 started => now|peer|myapp||2024-01-01 12:00:00 started
        <13>2025-03-14 09:26:07 INFO started => 2025-03-14T09:26:07+01:00|peer|||INFO started
        error: disk full => now|peer|||error: disk full
        <999>Mar 14 09:26:07 h a: x => now|peer|||<999>Mar 14 09:26:07 h a: x
        <13>0 - none of the jobs ran => now|peer|||0 - none of the jobs ran
        <13>1 1700000000.50 is the sum => now|peer|||1 1700000000.50 is the sum
        <13>2025-03-14 09:26:07,5 pool-1 started => 2025-03-14T09:26:07.5+01:00|peer|||pool-1 started
        2025-03-14 09:26:07 pool-1 started => 2025-03-14T09:26:07+01:00|peer|||pool-1 started
        <13>1 item left => now|peer|||1 item left
        <13>http://example.org/ is down => now|peer|||http://example.org/ is down
        <13>{"a": "b"} => now|peer|||{"a": "b"}
        <13>Mar 14 09:26:07 hello => 2026-03-14T09:26:07+01:00|peer|||hello
        <13>Mar 14 09:26:07 CEF:0|A B|c: d => 2026-03-14T09:26:07+01:00|peer|||CEF:0|A B|c: d
        <13>Mar 14 09:26:07 h LEEF: 2.0|A => 2026-03-14T09:26:07+01:00|h|||LEEF: 2.0|A
        <13>Mar 14 09:26:07 h a=b: c => 2026-03-14T09:26:07+01:00|h|||a=b: c
        <13>Mar 14 09:26:07 h list[all] done => 2026-03-14T09:26:07+01:00|h|||list[all] done
        <13>1 - h a - - [id a="b"][broken x=y] z => now|h|a||[id a="b"][broken x=y] z"#;
    assert_read(&Input::network(), rows);
}

#[test]
fn tags_may_hold_slashes_colons_and_parentheses() {
    let rows = "
        <13>1 - h a 7 - => now|h|a|7|
        <13>repo/image:1.2[7]: x => now|peer|repo/image:1.2|7|x
        <13>image:latest: x => now|peer|image:latest||x
        <13>sshd(pam_unix)[7]:x => now|peer|sshd(pam_unix)|7|x
        <13>app[7] x => now|peer|app|7|x";
    assert_read(&Input::network(), rows);
}

#[test]
fn local_message_loses_its_first_word_only_if_that_is_a_host() {
    let rows = "
        <13>Mar 14 09:26:07 box nginx: x => now|box.example.org|nginx||x
        <13>Mar 14 09:26:07 box.example.org nginx: x => now|box.example.org|nginx||x
        <13>Mar 14 09:26:07 127.0.0.1 nginx: x => now|box.example.org|nginx||x
        <13>Mar 14 09:26:07 backup-job failed: x => now|box.example.org|||backup-job failed: x
        <13>Mar 14 09:26:07 nightly-backup job: x => now|box.example.org|||nightly-backup job: x
        <13>Mar 14 09:26:07 disk full: x => now|box.example.org|||disk full: x
        <13>Mar 14 09:26:07 Google Chrome[7]: x => now|box.example.org|||Google Chrome[7]: x
        <13>Mar 14 09:26:07 2024 was long => now|box.example.org|||2024 was long
        <13>2025-03-14 09:26:07 started => now|box.example.org|||2025-03-14 09:26:07 started";
    assert_read(&Input::local(), rows);
}

#[test]
fn local_word_that_may_be_a_host_stays_in_the_line() {
    let message = "<13>Mar 14 09:26:07 nightly-backup job[7]: x";
    let line = Input::local().line(message, &Format::Traditional);
    assert_eq!(line, "Mar 14 09:30:00 box.example.org nightly-backup job[7]: x");
    assert_eq!(Input::local().show(message, "{app}|{tag}|{spaced_msg}"), "job|nightly-backup| job[7]: x");
}

#[test]
fn repeated_parameters_become_an_array_and_repeated_ids_merge() {
    let got = Input::network().json(r#"<13>1 - h a - - [o ip="1" n="\x" ip="2"][e][o ip="3"]x"#);
    assert_eq!(got["sd"], json!({"o": {"ip": ["1", "2", "3"], "n": "\\x"}, "e": {}}));
    assert_eq!(got["msg"], "x");
}
