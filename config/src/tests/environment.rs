//! Values from the environment.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use proptest::prelude::*;

use crate::Error;
use crate::config_file::ConfigFile;
use crate::ron_text::parse_with;
use crate::written::Config;

/// `V` is the only variable that is set.
fn parse(text: &str, value: impl Into<OsString>) -> Result<Config, Error> {
    let (value, mut errors) = (value.into(), Vec::new());
    let source = ConfigFile::new(Path::new("c.ron"), text);
    let config = parse_with(&source, &|name| (name == "V").then(|| value.clone()), &mut errors);
    Error::join(errors.into_iter().chain(config.clone().err())).map_or(config, Err)
}

#[test]
fn a_variable_gives_each_kind_of_value() {
    let file = |keys: &str| format!(r#"(outputs: {{"o": (to: File(path: "/a", {keys}))}})"#);
    let cases = [
        ("(hostname: @)".into(), "web1", r#""web1""#),
        ("(hostname: @)".into(), "None", r#""None""#),
        ("(hostname: @)".into(), "12", r#""12""#),
        ("(hostname: @)".into(), "", r#""""#),
        ("(hostname: @)".into(), "${V} $$", r#""${V} $$""#),
        ("(model: @)".into(), "4", "4"),
        ("(single_pool: @)".into(), "true", "true"),
        ("(sandbox: @)".into(), "Required", "Required"),
        ("(user: @)".into(), "33", "33"),
        ("(watchdog: @)".into(), "500ms", r#""500ms""#),
        (file("mode: @"), "0600", "0o600"),
        (file("readable_by: @"), "UidInPath", "UidInPath"),
        (file("rotate: (every: @, keep: 3)"), "Day", "Day"),
        (r#"(outputs: {"o": (to: Stdout(), format: @)})"#.into(), "Json", "Json"),
        (r#"(outputs: {"o": (to: Program(command: ["a", @]))})"#.into(), r#"x", "y"#, r#""x\", \"y""#),
    ];
    for (text, value, written) in cases {
        let filled = parse(&text.replace('@', r#"Env("${V}")"#), value).unwrap();
        assert_eq!(filled, parse(&text.replace('@', written), "").unwrap(), "{text}");
    }
}

#[test]
fn a_default_stands_in_for_an_unset_or_empty_variable() {
    let text = r#"(hostname: Env ( /* why */ r"${V:-a}.${UNSET:-b:-c}${UNSET:-}$$" ))"#;
    assert_eq!(parse(text, "").unwrap().hostname.unwrap(), "a.b:-c$");
    assert_eq!(parse(text, "v").unwrap().hostname.unwrap(), "v.b:-c$");
}

#[test]
fn texts_and_comments_keep_their_meaning() {
    let cases = [
        (r#"(hostname: "${UNSET}")"#, "${UNSET}"),
        (r#"(hostname: "\" Env(\"${UNSET}\")")"#, r#"" Env("${UNSET}")"#),
        (r####"(hostname: r###""## Env("${UNSET}")"###)"####, r###""## Env("${UNSET}")"###),
        (r#"(/* /* */ Env("${UNSET}") */ hostname: "a") // Env("${UNSET}")"#, "a"),
    ];
    for (text, hostname) in cases {
        assert_eq!(parse(&format!("{text}\n"), "").unwrap().hostname.unwrap(), hostname);
    }
}

#[test]
fn a_fault_is_named_at_its_line() {
    let cases = [
        (r#"hostname: Env("${UNSET}")"#, "", "the environment variable UNSET is not set; set it for every program"),
        (r#"hostname: Env("V")"#, "", "this text names no variable"),
        (r#"hostname: Env("$V")"#, "", "a `$` here starts no variable"),
        (r#"hostname: Env("${V")"#, "", "a `$` here starts no variable"),
        (r#"hostname: Env("${V-a}")"#, "", "a `$` here starts no variable"),
        (r#"hostname: Env("${V:-${W}}")"#, "", "the default of V has a brace"),
        (r#"hostname: Env("V", "a")"#, "", "`Env` takes one text in quotes"),
        (r#"Env("${V}"): "a""#, "hostname", "`Env` stands only for a value"),
        (r#"outputs: {"o": (to: Env("${V}")())}"#, "Stdout", "`Env` stands only for a value"),
        (r#"model: Env("${V}")"#, "six", r#"the environment gives "six", which does not fit here; this key takes a"#),
        (r#"model: Env("${V}")"#, "4, sandbox: Off", r#"the environment gives "4, sandbox: Off""#),
        (r#"names: Env("${V}")"#, "(lookup: true)", r#"the environment gives "(lookup: true)""#),
        (r#"sandbox: Env("${V}")"#, "required", "`required` is not a choice here; did you mean `Required`?"),
        (r#"watchdog: Env("${V}")"#, "soon", r#""soon" is not a duration"#),
        ("modle: 4", "", "unknown key `modle`"),
    ];
    for (entry, value, fault) in cases {
        let text = format!("(utmp: Env(\n\"${{UNSET:-é}}\"\n),\n{entry},\n)");
        let summary = parse(&text, value).unwrap_err().summary();
        assert!(summary.starts_with(&format!("c.ron:4: {fault}")), "{summary}");
    }
    let text = r#"(hostname: Env("${V}"), utmp: Env("${V}"))"#;
    assert!(parse(text, OsString::from_vec(vec![0xff])).unwrap_err().summary().contains("V is not valid UTF-8"));
    assert!(parse(text, "a".repeat(600_000)).unwrap_err().summary().contains("more than 1MiB"));
    let many = format!("(include: [{}])", r#"Env("${V}"),"#.repeat(257));
    assert!(parse(&many, "a").unwrap_err().summary().contains("more than 256 values"));
}

proptest! {
    #[test]
    fn any_text_stays_one_value(value in r#"(?s)(["'\\,:()/*#$r{}\n]|.){0,20}"#) {
        let config = parse(r#"(hostname: Env("${V}"))"#, &value).unwrap();
        prop_assert_eq!(&config, &Config { hostname: Some(value.clone()), ..Config::default() });
        prop_assert_eq!(parse(&config.to_ron(), "").unwrap(), config);
        if let Ok(config) = parse(r#"(model: Env("${V}"))"#, &value) {
            prop_assert_eq!(Config { model: None, ..config }, Config::default());
        }
    }

    #[test]
    fn any_arrangement_gives_a_config_or_a_report(
        text in r#"\((Env\("\$\{V\}"\)|Env|model:|hostname:|[",()'\\é\n]|r#|/\*|\*/){0,12}"#,
        value in "[é4a ]{0,30}",
    ) {
        prop_assert!(parse(&text, value).err().is_none_or(|error| error.to_string().contains("c.ron:")));
    }
}
