//! `init/install` into a staging directory, and the manuals that it generates.

use std::process::Command;

use super::machine::{packager, without_generator};
use crate::harness::{Scratch, run, skip};

fn stage(scratch: &Scratch, arguments: &[&str]) {
    run(packager("install").args(arguments).env("PREFIX", "/opt/logs").env("DESTDIR", scratch.dir())).success();
}

#[test]
fn install_follows_prefix_and_destdir_and_keeps_edited_settings() {
    if without_generator() {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("etc/conf.d/ringlogd", "edited");
    stage(&scratch, &["--init", "openrc", "--init", "runit", "--init", "systemd"]);
    assert_eq!(scratch.read("etc/conf.d/ringlogd"), "edited");
    let unit = "opt/logs/lib/systemd/system/ringlogd.service";
    for file in
        ["etc/init.d/ringlogd", "etc/sv/ringlogd/run", "etc/sv/ringlogd/check", "etc/logrotate.d/ringlogd", unit]
    {
        let text = scratch.read(file);
        assert!(text.contains("/opt/logs/") && !text.contains("/usr/"), "{file}:\n{text}");
    }
    for program in ["sbin/ringlogd", "bin/ringlogctl", "bin/ringlog-pipe"] {
        run(Command::new(scratch.path("opt/logs").join(program)).arg("--version")).success();
    }
}

#[test]
fn install_refuses_bad_input_before_it_writes() {
    let scratch = Scratch::new();
    let cases: [(&str, &[&str], &str); 6] = [
        ("relative", &[], "PREFIX must be"),
        ("/with space", &[], "PREFIX must be"),
        ("/usr", &["--init", "upstart"], "--init upstart"),
        ("/usr", &["--init"], "usage"),
        ("/usr", &["--init", "sysv", "--init", "openrc"], "choose one"),
        ("/usr", &["--binaries", "/nonexistent"], "there is no /nonexistent/ringlogd"),
    ];
    for (prefix, arguments, complaint) in cases {
        let refused = run(packager("install").args(arguments).env("PREFIX", prefix).env("DESTDIR", scratch.dir()));
        assert!(refused.code != 0 && refused.stderr.contains(complaint), "{refused:?}");
    }
    assert!(scratch.files_in("").is_empty());
}

#[test]
fn man_pages_render_and_bash_completes() {
    if without_generator() || skip::without_program("groff") || skip::without_program("bash") {
        return;
    }
    let scratch = Scratch::new();
    stage(&scratch, &[]);
    let pages = [
        ("man8/ringlogd.8", "[--config <FILE>]"),
        ("man8/ringlogd.8", "EXIT STATUS"),
        ("man8/ringlogd.8", "/opt/logs/share/doc/ringlogd"),
        ("man5/ringlogd.ron.5", "/opt/logs/share/ringlogd/examples/system.ron"),
        ("man8/ringlogctl-status.8", "--json"),
        ("man1/ringlog-pipe.1", "--handlers"),
        ("man5/ringlogd.ron.5", "Default: /run/ringlogd"),
        ("man5/ringlogd.ron.5", r#"r"^\d+""#),
    ];
    for (page, text) in pages {
        let page = scratch.path("opt/logs/share/man").join(page);
        let shown = run(Command::new("groff").args(["-man", "-Tutf8", "-P-cbou", "-wmac", "-rHY=0"]).arg(page));
        assert!(shown.stdout.contains(text) && shown.stderr.is_empty(), "{shown:?}");
    }
    let complete = r#". "$0"; COMP_WORDS=(ringlogctl rel) COMP_CWORD=1; _ringlogctl ringlogctl rel ringlogctl; echo "${COMPREPLY[@]}""#;
    let script = scratch.path("opt/logs/share/bash-completion/completions/ringlogctl");
    assert_eq!(run(Command::new("bash").args(["-c", complete]).arg(script)).success(), "reload\n");
}

#[test]
fn installed_manual_finds_its_examples_and_pictures() {
    if without_generator() {
        return;
    }
    let scratch = Scratch::new();
    stage(&scratch, &[]);
    let (link, mut links) = (regex::Regex::new(r"\]\(([\w./-]+)[#)]").unwrap(), 0);
    for page in scratch.files_in("opt/logs/share/doc") {
        let text = scratch.read(page.to_str().unwrap());
        for found in link.captures_iter(&text).filter(|found| found[1].contains('/') || !found[1].ends_with(".md")) {
            assert!(page.with_file_name(&found[1]).exists(), "{} links to {}", page.display(), &found[1]);
            links += 1;
        }
    }
    assert!(links > 0);
}
