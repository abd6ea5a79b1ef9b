//! Seeded log paths, headers and texts for the parsers, each compared with syslog-ng.

use fastrand::Rng;

use super::{CONFIG, compare, files_after, with_host};
use crate::compat::dialects::traffic::Way;

const OPTIONS: &str = "@version: 3.38\noptions { use-dns(no); keep-hostname(yes); stats-freq(0); };\n";
const STAMP: &str = "2026-03-04T09:15:02Z";

fn seed() -> u64 {
    std::env::var("SYSLOG_NG_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Writes log paths whose filters test for letters, and whose rewrites leave a trace in the text.
struct Paths {
    random: Rng,
    files: usize,
}

impl Paths {
    fn test(&mut self) -> String {
        let [one, other] = [(); 2].map(|()| self.random.char('a'..='e'));
        match self.random.u8(..5) {
            0 => format!("not message({one})"),
            1 => format!("message({one}) or message({other})"),
            _ => format!("message({one})"),
        }
    }

    fn file(&mut self) -> String {
        self.files += 1;
        format!("destination {{ file(\"/var/log/{}\" template(\"$MSG\\n\")); }};", self.files)
    }

    fn steps(&mut self, depth: u8) -> String {
        let step = |_| match self.random.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => format!("filter {{ {}; }};", self.test()),
            1 => format!("rewrite {{ set(\"$MSG {}\"); }};", self.random.u8(..100)),
            2 | 3 => self.file(),
            4 => format!("junction {{ {} }};", self.channels("channel", depth - 1)),
            5 => format!("if ({}) {{ {} }};", self.test(), self.steps(depth - 1)),
            6 => {
                let ([one, two], [a, b, c]) = ([(); 2].map(|()| self.test()), [(); 3].map(|()| self.steps(depth - 1)));
                format!("if ({one}) {{ {a} }} elif ({two}) {{ {b} }} else {{ {c} }};")
            }
            _ => format!(
                "if {{ filter {{ {}; }}; {} }} else {{ {} }};",
                self.test(),
                self.steps(depth - 1),
                self.steps(0)
            ),
        };
        Vec::from_iter((0..2 + usize::from(depth % 2)).map(step)).join(" ")
    }

    fn path(&mut self, depth: u8) -> String {
        let filter = if self.random.bool() { format!("filter {{ {}; }};", self.test()) } else { String::new() };
        let steps = self.steps(depth);
        let inner = if depth > 0 && self.random.u8(..4) == 0 { self.channels("log", depth - 1) } else { self.file() };
        let flags = ["", "", "final", "final", "fallback", "fallback final", "final drop-unmatched"];
        format!("{filter} {steps} {inner} flags({});", flags[self.random.usize(..flags.len())])
    }

    fn channels(&mut self, keyword: &str, depth: u8) -> String {
        (0..self.random.u8(1..4)).map(|_| format!("{keyword} {{ {} }};", self.path(depth))).collect()
    }
}

#[test]
fn log_paths_take_each_message_where_syslog_ng_takes_it() {
    with_host(|host| {
        let (mut paths, mut config) = (Paths { random: Rng::with_seed(seed()), files: 0 }, OPTIONS.to_owned());
        let letters = (0..32).map(|bits: u8| {
            String::from_iter((0..5).filter(|bit| bits >> bit & 1 == 1).map(|bit| char::from(b'a' + bit)))
        });
        let lines =
            Vec::from_iter(letters.chain(["DONE".to_owned()]).map(|text| format!("<14>{STAMP} web app: .{text}")));
        config += "destination done { file(\"/var/log/done\" template(\"done\\n\")); };\n";
        let ports = 10601..10609;
        for port in ports.clone() {
            config += &format!("source s{port} {{ tcp(port({port})); }};\n");
            config +=
                &format!("log {{ source(s{port}); filter {{ message(DONE); }}; destination(done); flags(final); }};\n");
            for depth in [0, 1, (port % 3) as u8, 1] {
                config += &format!("log {{ source(s{port}); {} }};\n", paths.path(depth));
            }
        }
        host.put(CONFIG, &config);
        let traffic = Vec::from_iter(ports.map(|port| (Way::Tcp(port), lines.clone())));
        assert!(compare(host, |start| files_after(host, start(), &traffic)) > 30, "{config}");
    });
}

#[test]
fn headers_pairs_and_rows_are_split_as_syslog_ng_splits_them() {
    with_host(|host| {
        let parsers = [
            "kv-parser(prefix(p.))",
            "kv-parser(prefix(p.) pair-separator(\";\") value-separator(\":\"))",
            "kv-parser(prefix(p.) pair-separator(\" ,\"))",
            "csv-parser(prefix(p.) columns(a b c))",
            "csv-parser(prefix(p.) columns(a b c) delimiters(\",;\") flags(escape-backslash greedy strip-whitespace))",
            "csv-parser(prefix(p.) columns(a b) delimiters(chars(\",\") strings(\"::\")) dialect(escape-double-char) null(a))",
            "csv-parser(prefix(p.) columns(a b c) quote-pairs(\"[]\") drop-invalid(yes))",
        ];
        let file = |name, text| format!("destination {{ file(\"/var/log/{name}\" template(\"{text}\\n\")); }};");
        let mut config = format!("{OPTIONS} source in {{ tcp(port(10601)); }};\n");
        for (index, parser) in parsers.iter().enumerate() {
            let (parser, file) =
                (parser.replace("(p.)", "(\"p.\")"), file(index.to_string(), "$MSG $(format-flat-json p.*)"));
            config += &format!("log {{ source(in); filter {{ program(^app$); }}; parser {{ {parser}; }}; {file} }};\n");
        }
        let header = "$HOST|$PROGRAM|$PID|$MSGHDR|$MSG";
        config += &format!(
            "log {{ source(in); {} rewrite {{ set(\"$MSG.\"); }}; {} }};\n",
            file("done".into(), header),
            file("changed".into(), header)
        );
        host.put(CONFIG, &config);
        let mut random = Rng::with_seed(seed());
        let pieces = [
            "a", "b", "key", "1", "=", "=", " ", " ", ",", ", ", ";", ":", "::", "\"", "'", "\\", "[", "]", "-", "x=y",
        ];
        let mut text = || String::from_iter((0..random.usize(1..14)).map(|_| pieces[random.usize(..pieces.len())]));
        let lines =
            (0..1500).map(|index| format!("<14>{STAMP} {}{}", if index % 3 == 0 { "" } else { "web app: " }, text()));
        let lines = Vec::from_iter(lines.chain([format!("<14>{STAMP} web app: done")]));
        assert_eq!(compare(host, |start| files_after(host, start(), &[(Way::Tcp(10601), lines.clone())])), 9);
    });
}
