//! Messages like those of a shared web host, the same in every run. Each tag ends in its sender's uid.

use fastrand::Rng;

use crate::users::{Message, UIDS};

/// The rate at which the messages are taken to arrive.
pub const MESSAGES_A_DAY: u64 = 20_000_000;
/// In one message of a million.
pub const RARE_WORD: &str = "segfault";
/// In one message of a hundred.
pub const COMMON_WORD: &str = "deadlock";
/// Written in what POSIX, PCRE and Rust's regexes have in common.
pub const REGEX: &str = "Failed password for (root|admin) from [0-9]+[.][0-9]+[.]1[0-9][.]";

const NAMES: [&str; 10] = ["root", "admin", "deploy", "alice", "bob", "carol", "git", "backup", "www", "oracle"];
const PAGES: [&str; 8] = ["products", "cart", "api/v2/orders", "api/v2/users", "blog", "search", "img", "account"];
const TABLES: [&str; 5] = ["orders", "sessions", "invoices", "customers", "stock"];
const DOMAINS: [&str; 4] = ["example.com", "example.org", "mail.example.net", "shop.example"];
const AGENTS: [&str; 4] = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Mobile/15E148",
    "curl/8.5.0",
    "Go-http-client/2.0",
];

pub fn messages(count: u64) -> impl Iterator<Item = Message> {
    let mut rng = Rng::with_seed(1);
    (0..count).map(move |number| {
        let uid = rng.u32(UIDS);
        let (priority, program, text) = event(number, &mut rng);
        let pid = 1000 + (u64::from(uid) * 997 + u64::from(priority) * 31 + number / 50_000) % 60_000;
        Message { uid, bytes: format!("<{priority}>Mar  4 09:15:02 {program}-{uid}[{pid}]: {text}").into() }
    })
}

/// What follows the tag, in a message or in a line that was made from it.
pub fn text_of(line: &str) -> &str {
    line.split_once("]: ").map_or(line, |(_, text)| text)
}

fn event(number: u64, rng: &mut Rng) -> (u8, &'static str, String) {
    // A few clients make most of the requests.
    let bits = rng.u32(4..17);
    let [a, b, c, d] = rng.u32(1..1 << bits).wrapping_mul(0x9E37_79B9).to_be_bytes();
    let ip = std::net::Ipv4Addr::new(a % 223 + 1, b, c, d);
    let mut pick = |words: &[&'static str]| words[rng.usize(..words.len())];
    let (name, page, table) = (pick(&NAMES), pick(&PAGES), pick(&TABLES));
    let (domain, agent) = (pick(&DOMAINS), pick(&AGENTS));
    let status = pick(&["200", "200", "200", "200", "200", "302", "304", "404"]);
    let (id, item, port, size, ms) = (rng.u32(..), rng.u32(..5000), rng.u16(32768..61000), rng.u16(..), rng.u8(1..));
    if number % 1_000_000 == 777 {
        return (11, "php-fpm", format!("child {port} exited after a {RARE_WORD} at {id:08x}"));
    }
    match rng.u8(..100) {
        0 => (131, "postgres", format!("ERROR: {COMMON_WORD} detected while updating tuple ({item},{ms}) in {table}")),
        1..4 => (36, "sshd", format!("Failed password for {name} from {ip} port {port} ssh2")),
        4..8 => (38, "sshd", format!("Accepted publickey for {name} from {ip} port {port} ssh2")),
        8..12 => (78, "cron", format!("({name}) CMD (/usr/local/bin/sync-{table} --quiet)")),
        12..22 => (22, "postfix", format!("{id:08X}: to=<{name}@{domain}>, relay={ip}:25, delay=0.{ms}, status=sent")),
        22..32 => (134, "postgres", format!("duration: {ms} ms statement: SELECT * FROM {table} WHERE id = {item}")),
        32..55 => (14, "app", format!("level=info request={id:08x} user={name} action=read table={table} took={ms}ms")),
        _ => (190, "nginx", format!(r#"{ip} "GET /{page}/{item} HTTP/1.1" {status} {size} "{domain}" "{agent}""#)),
    }
}
