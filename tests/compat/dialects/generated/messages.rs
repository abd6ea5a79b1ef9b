//! Random messages, with the numbers, addresses, times and JSON that the functions look for.

use fastrand::Rng;

use super::expressions::pick;

const WORDS: &str = "error|Failed|ok|root|user=bob|GET|/a/b.html|a,b,,c|x::y::z|\"quoted\"|back\\slash|naïve|a\tb|\
    100%|0|7|-12|007|42abc|3000000000|192.0.2.7|10.0.0.300|1.2.3|2026-03-04T09:15:02+01:00|1772615702|";
const WHOLE_TEXTS: &str = "|5|-3|0|  padded  |10.1.2.3|2026-02-31T23:59:60.5Z|Mar  4 09:15:02|oct 11 2025 22:14:15: x|\
    1969-12-31T23:59:59Z|[1,2,3]|\"text\"|{\"a\":|@cee: not json|@cee:[1]|{\"a\":1} more";
const KEYS: &str = "a|b|n|o|k|list|User|msg";

pub fn json_object(random: &mut Rng, depth: u32) -> String {
    let count = random.usize(usize::from(depth == 0)..5);
    let members = (0..count).map(|_| format!("\"{}\":{}", pick(random, KEYS), json(random, depth + 1)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

pub fn json(random: &mut Rng, depth: u32) -> String {
    match random.u32(..if depth < 3 { 10 } else { 6 }) {
        0..3 => pick(random, r#""bob"|"Error"|""|"12"|"a/b"|"x y"|"q\"t"|"\u00e9"|"l\nf""#).to_owned(),
        3..5 => pick(random, "0|1|7|-5|404|1772615702|1.5|-2.25").to_owned(),
        5 => pick(random, "true|false|null").to_owned(),
        6..8 => json_object(random, depth),
        _ => format!("[{}]", Vec::from_iter((0..random.usize(..4)).map(|_| json(random, depth + 1))).join(", ")),
    }
}

pub fn message(random: &mut Rng, host: &str) -> String {
    let text = match random.u32(..10) {
        0..4 => Vec::from_iter((0..random.usize(1..7)).map(|_| pick(random, WORDS))).join(" "),
        4..6 => pick(random, WHOLE_TEXTS).to_owned(),
        6..9 => format!("@cee:{}", json_object(random, 0)),
        _ => json(random, 0),
    };
    let (priority, time) = (random.u8(..192), pick(random, "2026-03-04T09:15:02Z|2026-11-30T23:05:59.120000-03:30"));
    if random.bool() {
        format!(
            "<{priority}>{time} {host} {} {text}",
            pick(random, "sshd[812]:|app:|postfix/smtp[9]:|CRON[7]:|kernel:")
        )
    } else {
        let names = pick(random, "app 812 ID47 -|sshd - - -|web 7 - [origin@1 ip=\"192.0.2.1\"]");
        format!("<{priority}>1 {time} {host} {names} {text}")
    }
}
