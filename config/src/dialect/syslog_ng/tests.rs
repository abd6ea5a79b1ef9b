//! From text to a written config. tests/compat/dialects/syslog_ng compares the results with the real daemon.

use crate::dialect::tests::{printed, read, refusal, refusals};

const NAME: &str = "syslog-ng.conf";
const SOURCE: &str = "source s { udp(ip(127.0.0.1) port(5514)); };";

#[test]
fn what_is_lacking_or_wrong_is_refused_at_its_line() {
    let configs = r#"
        @version: 3.38  @module confgen context(source) name(x) exec("x")
        @version: three
        @include "/no/such.conf"
        python {  import os  };
        source s { internal(); }  log { source(s); };
        source s { internal();  log { source(s); };
        source s { file("/var/log/a); };
        source s { internal(); };  source s { system(); };
        log { source(missing); };
        log {  source { program("tail -f x"); }; };
        log { source { udp(  prot(514)); }; };
        log { source { udp(port(514) flags(guess-timezone)); }; };
        log { source { network(transport("proxied-udp")); }; };
        log { source { network(transport(tls)); }; };
        log { source { file("/a" encoding("latin1")); }; };
        log { source { internal(); internal(); }; };
        $ destination { mongodb(collection("log")); }; };
        $ destination { flie("/a"); }; };
        $ destination { file("/a" overwrite-if-older(60)); }; };
        $ destination { file("/a" perm(rw)); }; };
        $ destination { file("/a" owner(no-such-user)); }; };
        $ destination { file("/a" time-zone("Mars/Base")); }; };
        $ destination { file("/a" template("$SEQNUM\n")); }; };
        $ destination { file("/a" template("$(sha1 $MSG)\n")); }; };
        $ destination { file("/a" template("${MSG\n")); }; };
        $ destination { file("/a" template("$(format-json --scope nothing)\n")); }; };
        $ destination { udp("192.0.2.1" spoof-source(yes)); }; };
        $ destination { network("192.0.2.1" transport(tls) tls(ca-dir("/no/such"))); }; };
        $ filter { level(loud); }; };
        $ filter { level(err) facility(mail); }; };
        $ filter { message("(?<!a)b"); }; };
        $ filter { message("a++"); }; };
        $ filter { rate-limit(rate(5)); }; };
        $ filter(f); };  filter f { filter(f); };
        $ parser { db-parser(); }; };
        $ rewrite { set("x" value("DATE")); }; };
        $ rewrite { subst("a" "$HOST" flags(global)); }; };
        $ filter { level(err); }; source(s); };
        $ flags(finale); };
        $ };  options { use-dns(perhaps); };
        $ };  options { chain-hostname(yes); };
        block root b() {  b();  };  b();"#;
    let configs = configs.replace("        $ ", &format!("{SOURCE} log {{ source(s); "));
    insta::assert_snapshot!(refusals(NAME, &configs).replace(&format!("{SOURCE} log {{ source(s); "), "... "));
}

#[test]
fn plain_paths_become_plain_outputs_and_others_become_rules() {
    let plain = r#"@version: 3.38
        options { use-dns(no); flush-lines(0); };
        source net { tcp(ip(127.0.0.1) port(5514) keep-hostname(yes)); internal(); };
        destination mail { file("/var/log/mail.log"); };
        destination unused { sql(type(mysql)); };
        log { source(net); filter { facility(mail) and not program("^dovecot$"); }; destination(mail); };"#;
    let last = r#"log { source(net); filter { level(debug); }; flags(final); };
        log { source(net); destination { usertty("*"); }; flags(fallback); };"#;
    insta::assert_snapshot!(printed(NAME, plain) + &printed(NAME, &format!("{plain}\n{last}")));
}

#[test]
fn a_destination_that_no_source_reaches_gets_nothing() {
    let config = format!("{SOURCE} log {{ source(s); }}; log {{ destination {{ file(\"/a\"); }}; }};");
    let translation = read(NAME, &config).unwrap();
    assert!(translation.config.outputs.is_empty());
    assert!(translation.notes.iter().any(|note| note.contains("has no source")));
}

#[test]
fn a_bom_crlf_and_other_letter_case_change_nothing() {
    let clean = format!(
        "@version: 3.38\n@define f \"/a\"\n{SOURCE}\nlog {{ source(s); filter {{ level(err); }};\ndestination {{ file(\"`f`\"); }}; }};\n"
    );
    let saved = format!(
        "\u{feff}{}",
        clean.replace('\n', "\r\n\r\n").replace("level(err)", "Level(ERR)").replace("log {", "LOG {")
    );
    assert_eq!(read(NAME, &saved).unwrap().config, read(NAME, &clean).unwrap().config);
}

#[test]
fn a_config_that_multiplies_its_work_is_refused() {
    let doubling = |kind: &str, first: &str, twice: &str, last: &str| {
        let each = |n: u32| format!("{kind} x{} {{ {} }};\n", n + 1, twice.replace('N', &format!("x{n}")));
        format!("{SOURCE} {kind} x0 {{ {first} }};\n{} log {{ {last} }};", String::from_iter((0..40).map(each)))
    };
    let blocks = String::from_iter((0..40).map(|n| format!("block root b{}() {{ b{n}(); b{n}(); }};\n", n + 1)));
    for (config, fault) in [
        (doubling("filter", "message(a);", "filter(N) and filter(N);", "source(s); filter(x40);"), "unfold"),
        (
            doubling(
                "destination",
                "usertty(a);",
                "channel { destination(N); destination(N); };",
                "source(s); destination(x40);",
            ),
            "unfold",
        ),
        (doubling("source", "internal();", "channel { source(N); source(N); };", "source(x40);"), "unfold"),
        (format!("block root b0() {{ {} }}; {blocks} b40();", "#".repeat(50_000) + "\n"), "stand for more than"),
        (format!("{SOURCE} log {{ source(s); {} }};", "filter { level(err); };".repeat(5000)), "more than 4096 parts"),
        ("(".repeat(100_000), "nest more than"),
    ] {
        let report = refusal(NAME, &config);
        assert!(report.contains(fault), "{fault}: {}", &report[..report.len().min(300)]);
    }
}

#[test]
fn an_old_config_may_repeat_a_definition_and_the_kernel_log() {
    let config = r#"@version: 3.0
        source s { file("/proc/kmsg"); file("/dev/kmsg"); };
        filter f { facility(mail); };
        filter f { facility(news); };
        log { source(s); filter(f); destination { usertty("*"); }; };"#;
    let config = read(NAME, config).unwrap().config;
    assert_eq!((config.inputs.len(), config.outputs["everyone"].select.to_string().as_str()), (1, "news.*"));
}
