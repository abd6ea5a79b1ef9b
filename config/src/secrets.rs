//! Hides the credentials in a config's text, so that an error can show its lines.
//!
//! It goes by the look of the text, since an error may come before anything has been understood.

use std::sync::LazyLock;

use regex::{Captures, Regex};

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

#[cfg(test)]
mod tests {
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
