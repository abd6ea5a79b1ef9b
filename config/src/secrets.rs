//! Hides the credentials in a config's text, so that an error can show its lines and a conversion can be shown.
//!
//! It goes by the look of the text, since an error may come before anything has been understood.

use std::sync::LazyLock;

use regex::{Captures, Match, Regex};

/// In quotes, even if they are never closed.
const QUOTED: &str = r#""(?:\\.|[^"\\\n])*"?|'[^'\n]*'?"#;
const SECRET_NAME: &str = r"(?i:pwd|passw(?:or)?d|token|secret|api[-_]?key|headers|headervalue|restpath)";

/// The one group of each is the secret.
static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        format!(r#"{SECRET_NAME}\s*=\s*(\[(?:{QUOTED}|[^\]"'])*|{QUOTED}|[^\s)"]+)"#),
        format!(r#"{SECRET_NAME}\s*\(((?:{QUOTED}|[^)"'])*)"#),
        format!(r#"{SECRET_NAME}[ \t]+("[^\s"][^"\n]*")"#),
        // All of a URL that has a user part, and the path and query of any other.
        r#"(?i:https?://|server\s*=\s*\[?\s*"|url\s*\(\s*["'])([^\s"']*@[^\s"']*)"#.to_owned(),
        r#"(?i:https?://)[^\s"'/?]*[/?]([^"'\n]+)"#.to_owned(),
    ];
    Regex::new(&patterns.join("|")).expect("the patterns are valid")
});

/// Every byte keeps its place.
pub(crate) fn masked(text: &str) -> String {
    let mask = |found: &Captures| {
        let secret = found.iter().skip(1).flatten().next().map_or("", |group| group.as_str());
        let hidden = secret.bytes().map(|byte| if b"\n\"'[".contains(&byte) { char::from(byte) } else { '*' });
        found[0][..found[0].len() - secret.len()].chars().chain(hidden).collect::<String>()
    };
    SECRETS.replace_all(text, mask).into_owned()
}

/// Printed RON, in which the path and query of a URL that seems to hold a token come from the environment instead.
pub fn without_url_tokens(ron: &str) -> String {
    let [urls, url, token] = [
        r#"\burls?: \[?(?:"(?:\\.|[^"\\])*"(?:, )?)+"#.to_owned(),
        r#""((?i:https?)://[^"/?$\\]*)([/?](?:\\.|[^"\\])*)""#.to_owned(),
        // A long word with a digit or a capital, or a parameter that is named like a secret.
        format!(r"{SECRET_NAME}=|(?i:key|auth|sig|code)=|([\w-]{{16,}})"),
    ]
    .map(|pattern| Regex::new(&pattern).expect("the patterns are valid"));
    let is_random = |word: Match| word.as_str().bytes().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
    let mut notes = Vec::new();
    let mut hide = |found: &Captures| {
        if !token.captures_iter(&found[2]).any(|word| word.get(1).is_none_or(is_random)) {
            return found[0].to_owned();
        }
        let (server, variable) = (&found[1], format!("RINGLOGD_URL_PATH_{}", notes.len() + 1));
        notes.push(format!(
            "// a URL seems to hold a token, so it is not printed; set {variable} to all that follows {server}\n"
        ));
        format!(r#"Env("{server}${{{variable}}}")"#)
    };
    let hidden = urls.replace_all(ron, |list: &Captures| url.replace_all(&list[0], &mut hide).into_owned());
    notes.concat() + &hidden
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_urls_that_seem_to_hold_a_token_are_hidden() {
        let plain = r#"url: "http://h/?query=INSERT INTO a FORMAT JSONEachRow&input_format_skip_unknown_fields=1", x: "http://h/?key=1""#;
        assert_eq!(super::without_url_tokens(plain), plain);
        let hidden = super::without_url_tokens(
            r#"urls: ["https://a/T0/abcdefGHijklmnop", "http://b/in", "http://c:1?Password=\"x"]"#,
        );
        let urls =
            r#"urls: [Env("https://a${RINGLOGD_URL_PATH_1}"), "http://b/in", Env("http://c:1${RINGLOGD_URL_PATH_2}")]"#;
        assert_eq!(hidden.lines().nth(2), Some(urls));
    }

    #[test]
    fn credentials_are_hidden_and_the_rest_stays_in_place() {
        let cases = [
            (r#"uid="me" PWD = "a\"é" port="1""#, r#"uid="me" PWD = "**"**" port="1""#),
            ("pwd=bare) x", "pwd=****) x"),
            ("pwd=\"open\nnext", "pwd=\"****\nnext"),
            ("httpheaders=[\"A: ]\",\n\"B\"] x", "httpheaders=[\"****\"*\n\"*\"] x"),
            (r#"user("me") password("a)b") x()"#, r#"user("me") password("***") x()"#),
            (r#"@define hec-token "abc""#, r#"@define hec-token "***""#),
            (r#"contains, "Failed password " stop"#, r#"contains, "Failed password " stop"#),
            (r#"url("https://me:p/w@h/") x"#, r#"url("*****************") x"#),
            (r#"server=["a", "http://me:pw@h"]"#, r#"server=["a", "http://*******"]"#),
            (r#"url: "https://h:1/hook?k=v", x"#, r#"url: "https://h:1/********", x"#),
            (r#""sasl.password=abc", password_file: "/a""#, r#""sasl.password=***", password_file: "/a""#),
        ];
        cases.iter().for_each(|(text, masked)| assert_eq!(super::masked(text), *masked));
    }
}
