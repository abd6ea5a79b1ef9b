//! A config means the same however an editor saved it.

use std::process::Command;

use crate::harness::{RINGLOGCTL, Scratch, run};

#[test]
fn crlf_bom_tabs_trailing_spaces_and_no_final_newline_change_nothing() {
    let scratch = Scratch::new();
    let samples = [
        ("rsyslog-legacy.conf", include_str!("configs/rsyslog-legacy.conf")),
        ("rsyslog-objects.conf", include_str!("configs/rsyslog-objects.conf")),
        ("rsyslog-language.conf", include_str!("configs/rsyslog-language.conf")),
        ("syslog.conf", include_str!("configs/syslog.conf")),
        ("laptop.ron", include_str!("../../../config/examples/laptop.ron")),
    ];
    let savings: [fn(&str) -> String; 6] = [
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', " \t \n"),
        |text| text.replace('\t', " ").replace('\n', "\n\t"),
        |text| text.trim_end().to_owned(),
        |text| format!("\u{feff}{}", text.replace('\n', "  \r\n").trim_end()),
    ];
    for (name, sample) in samples {
        let sample = sample.split("\n# Expected routing").next().unwrap().replace("/etc/", &scratch.expand("$DIR/"));
        let convert = |save: fn(&str) -> String| {
            for drop_in in ["rsyslog.d/local.conf", "syslog.d/local.conf"] {
                scratch.write(drop_in, &save("local1.*;\\\n\tlocal2.info\t/var/log/from-drop-in\n"));
            }
            std::fs::write(scratch.path(name), save(&sample)).unwrap();
            run(Command::new(RINGLOGCTL).arg("convert").arg(scratch.path(name))).success()
        };
        let expected = convert(str::to_owned);
        assert_eq!(expected.contains("from-drop-in"), sample.contains(".d/*.conf"), "{expected}");
        for (index, save) in savings.into_iter().enumerate() {
            assert_eq!(convert(save), expected, "{name}, saved in way {index}");
        }
    }
}
