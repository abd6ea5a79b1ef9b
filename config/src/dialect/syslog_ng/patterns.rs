//! syslog-ng's kinds of pattern as regexes: PCRE, POSIX, plain strings and globs.

use std::fmt::Write;

use ringlog_syslog::{Condition, Field, Pattern};

use super::options::Options;
use super::tokens::{Token, keyword};
use crate::dialect::posix_regex;
use crate::error::{Error, Origin, Result};

/// Flags that change only how fast a pattern runs, or nothing at all.
pub(super) const TUNING: &str = "disable-jit jit dupnames nobackref";

pub(super) struct Matcher<'a> {
    /// In the syntax of the `regex` crate. Group N is named `gN`, and holds any group with the config's name.
    source: String,
    /// The same without those names.
    unnamed: String,
    /// The names that the config gave to groups, and their numbers.
    pub names: Vec<(String, usize)>,
    pub groups: usize,
    origin: &'a Origin,
}

impl<'a> Matcher<'a> {
    pub fn new(pattern: &'a Token, options: &Options) -> Result<Self> {
        let (text, origin) = (&pattern.text, &pattern.origin);
        let mut matcher =
            Matcher { source: String::new(), unnamed: String::new(), names: Vec::new(), groups: 0, origin };
        for (flags, mode) in [("ignore-case icase", "(?i)"), ("utf8 unicode", "(?u)")] {
            matcher.add(if options.has_flag(flags) { mode } else { "" });
        }
        options.has_flag("newline");
        match options.text("type")?.map(keyword).as_deref() {
            None | Some("pcre") => matcher.add_pcre(text).map_err(|error| origin.blame(error))?,
            Some("posix") => {
                let pattern =
                    posix_regex::compile(text, posix_regex::Syntax::Extended).map_err(|it| origin.blame(it))?;
                matcher.add_pcre(pattern.as_str()).map_err(|error| origin.blame(error))?;
            }
            Some("string") => {
                let (is_prefix, is_part) = (options.has_flag("prefix"), options.has_flag("substring"));
                let (start, end) =
                    (if is_part && !is_prefix { "" } else { "^" }, if is_prefix || is_part { "" } else { "$" });
                matcher.add(&format!("{start}{}{end}", escape(text)));
            }
            Some("glob") => matcher.add(&format!("^{}$", escape(text).replace("\\*", ".*").replace("\\?", "."))),
            Some(other) => return Err(origin.refuse(format!("there is no type `{other}`"), "use pcre, string or glob")),
        }
        matcher.pattern().map(|_| matcher)
    }

    pub fn pattern(&self) -> Result<Pattern> {
        self.compile(&self.unnamed)
    }

    /// With all of the match in `g0`, and what comes before and after it in `before` and `after`.
    pub fn with_groups(&self) -> Result<Pattern> {
        self.compile(&format!("^(?<before>.*?)(?<g0>{})(?<after>.*)", self.source))
    }

    /// Its last group takes the rest of the text, so that it matches only once.
    pub fn once(&self) -> Result<Pattern> {
        self.compile(&format!("(?:{})(.*)", self.unnamed))
    }

    fn compile(&self, source: &str) -> Result<Pattern> {
        source.parse().map_err(|error| self.origin.blame(Error::from(error).hint("write it without that")))
    }

    /// Where it is only a text, the test for that text is faster, and easier to read.
    pub fn condition(&self, field: Field) -> Result<Condition> {
        let (is_start, text) = self.unnamed.strip_prefix('^').map_or((false, &*self.unnamed), |rest| (true, rest));
        let (is_end, text) = text.strip_suffix('$').map_or((false, text), |rest| (true, rest));
        let plain = text.replace('\\', "");
        if escape(&plain) != text || plain.is_empty() && !(is_start && is_end) {
            return Ok(Condition::Regex(field, self.pattern()?));
        }
        let test = match (is_start, is_end) {
            (true, true) => Condition::Equals,
            (true, false) => Condition::Prefix,
            (false, true) => Condition::Suffix,
            (false, false) => Condition::Contains,
        };
        Ok(test(field, plain))
    }

    fn add(&mut self, text: &str) {
        self.source += text;
        self.unnamed += text;
    }

    /// Most of it is the same. Look-arounds and back-references are refused when the result is compiled.
    fn add_pcre(&mut self, mut rest: &str) -> Result<()> {
        if rest.replace("\\\\", "").to_ascii_lowercase().contains("\\p") {
            return Err(Error::new("Unicode properties such as `\\p{L}` are not supported")
                .hint("use `\\w` with the flag `utf8`"));
        }
        let mut dot_takes_newline = rest.starts_with("(?s");
        while let Some(letter) = rest.chars().next() {
            rest = &rest[letter.len_utf8()..];
            match letter {
                '\\' => self.add(&escaped(&mut rest, false)),
                '[' => self.add(&class(&mut rest)),
                '.' if !dot_takes_newline => self.add("[^\\n]"),
                '(' if let Some(comment) = rest.strip_prefix("?#") => {
                    rest = comment.split_once(')').map_or("", |it| it.1)
                }
                '(' if rest.starts_with('?') && group_name(rest).is_none() => {
                    dot_takes_newline |=
                        rest[1..].split([':', ')']).next().is_some_and(|flags| ["s", "is", "si"].contains(&flags));
                    self.add("(");
                }
                '(' => {
                    self.groups += 1;
                    if let Some((name, after)) = group_name(rest) {
                        self.names.push((name.to_owned(), self.groups));
                        rest = after;
                    }
                    self.source += &format!("(?<g{}>", self.groups);
                    self.unnamed += "(";
                }
                '{' if let Some((count, after)) = rest.split_once('}').filter(|(count, _)| is_count(count)) => {
                    self.add(&format!("{{{count}}}"));
                    rest = after;
                }
                '{' | '}' => self.add(&format!("\\{letter}")),
                '*' | '+' | '?' if rest.starts_with('+') => {
                    return Err(Error::new("a possessive repeat is not supported").hint("remove its second `+`"));
                }
                _ => self.add(letter.encode_utf8(&mut [0; 4])),
            }
        }
        Ok(())
    }
}

fn is_count(text: &str) -> bool {
    let (least, most) = text.split_once(',').unwrap_or((text, ""));
    !least.is_empty() && least.chars().chain(most.chars()).all(|letter| letter.is_ascii_digit())
}

/// `rest` follows an opening bracket.
fn group_name(rest: &str) -> Option<(&str, &str)> {
    let named = ["?<", "?P<", "?'"].iter().find_map(|start| rest.strip_prefix(start))?;
    named.split_once(['>', '\'']).filter(|_| !named.starts_with(['=', '!']))
}

/// `rest` follows a backslash.
fn escaped(rest: &mut &str, is_in_class: bool) -> String {
    let Some(letter) = rest.chars().next() else { return "\\".to_owned() };
    *rest = &rest[letter.len_utf8()..];
    match letter {
        'Q' => {
            let quoted;
            (quoted, *rest) = rest.split_once("\\E").unwrap_or((rest, ""));
            escape(quoted)
        }
        // Bare, these would mean nothing under `(?x)`.
        ' ' | '#' => in_class(letter),
        'Z' => "\\z".to_owned(),
        'h' => "[ \\t]".to_owned(),
        'e' => "\\x1b".to_owned(),
        'b' if is_in_class => "\\x08".to_owned(),
        _ if letter.is_ascii_alphanumeric() => format!("\\{letter}"),
        _ if is_in_class => in_class(letter),
        _ => escape(letter.encode_utf8(&mut [0; 4])),
    }
}

/// `rest` follows a `[`. In the `regex` crate, `[`, `&&` and `~~` mean more in a class than they do here.
fn class(rest: &mut &str) -> String {
    let mut made = String::from("[");
    while let Some(letter) = rest.chars().next() {
        let is_first = made == "[" || made == "[^";
        *rest = &rest[letter.len_utf8()..];
        match letter {
            ']' if !is_first => return made + "]",
            '^' if made == "[" => made.push('^'),
            '\\' => made += &escaped(rest, true),
            '[' if let Some((name, after)) = rest.strip_prefix(':').and_then(|name| name.split_once(":]")) => {
                (_, *rest) = (write!(made, "[:{name}:]"), after);
            }
            // After a whole class such as `\w`, a hyphen starts no range.
            '-' if !is_first && !["\\w", "\\d", "\\s", ":]", "-"].iter().any(|end| made.ends_with(end)) => {
                made.push('-')
            }
            _ => made += &in_class(letter),
        }
    }
    made
}

fn in_class(letter: char) -> String {
    match letter {
        '[' | ']' | '\\' | '^' | '-' | '&' | '~' | ' ' | '#' => format!("\\x{:02x}", letter as u32),
        _ => letter.encode_utf8(&mut [0; 4]).bytes().fold(String::new(), |mut all, byte| {
            _ = if byte.is_ascii() { write!(all, "{letter}") } else { write!(all, "\\x{byte:02x}") };
            all
        }),
    }
}

/// Unlike `regex::escape`, it leaves `-` and `#` bare, so that a pattern with only those still counts as plain text.
pub(super) fn escape(text: &str) -> String {
    text.chars().flat_map(|it| "\\.+*?()|[]{}^$".contains(it).then_some('\\').into_iter().chain([it])).collect()
}
