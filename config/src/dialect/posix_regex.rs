//! POSIX regular expressions, with GNU's additions, in the syntax of the `regex` crate.

use std::iter::Peekable;
use std::str::Chars;

use ringlog_syslog::Pattern;

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Basic,
    Extended,
}

pub(super) fn compile(posix: &str, syntax: Syntax) -> Result<Pattern> {
    let is_basic = syntax == Syntax::Basic;
    let (mut letters, mut out) = (posix.chars().peekable(), String::new());
    // Nothing stands before it in its branch, so in the basic syntax `*` is plain and `^` is not.
    let (mut at_start, mut after_repeat) = (true, false);
    while let Some(letter) = letters.next() {
        let escaped = if letter == '\\' { letters.next() } else { None };
        let letter = escaped.unwrap_or(letter);
        let is_operator = match (letter, escaped.is_some()) {
            ('(' | ')' | '{' | '}' | '|' | '+' | '?', is_escaped) => is_escaped == is_basic,
            ('1'..='9', true) => {
                let error = Error::new(format!("the regex {posix:?} has a back-reference, which is not supported"));
                return Err(error.hint("spell out the text that is repeated"));
            }
            ('w' | 'W' | 's' | 'S' | 'b' | 'B' | '<' | '>', true) => {
                out.push('\\');
                true
            }
            ('*', false) => !at_start,
            ('^', false) => !is_basic || at_start,
            ('$', false) => !is_basic || ends_branch(letters.clone()),
            ('.' | '[', false) => true,
            _ => false,
        };
        match letter {
            '[' if is_operator => copy_brackets(&mut letters, &mut out),
            '{' if is_operator && letters.peek() == Some(&',') => out.push_str("{0"),
            // The `regex` crate would read `+?` as one operator.
            '?' if is_operator && after_repeat => out.push_str("{0,1}"),
            _ if is_operator => out.push(letter),
            '`' | '\'' if escaped.is_some() => out.push(if letter == '`' { '^' } else { '$' }),
            _ if letters.peek().is_some_and(|next| "*+?{\\".contains(*next)) && !letter.is_ascii() => {
                push_bytes(letter, &mut out)
            }
            _ => out.push_str(&regex::escape(letter.encode_utf8(&mut [0; 4]))),
        }
        at_start = is_operator && matches!(letter, '(' | '|' | '^');
        after_repeat = is_operator && matches!(letter, '*' | '+' | '?' | '}');
    }
    Ok(out.parse()?)
}

/// The old daemons run in the C locale, where a class or a repeat applies to single bytes.
fn push_bytes(letter: char, out: &mut String) {
    out.extend(letter.encode_utf8(&mut [0; 4]).bytes().map(|byte| format!("\\x{byte:02X}")));
}

fn ends_branch(mut rest: Peekable<Chars>) -> bool {
    matches!((rest.next(), rest.next()), (None, _) | (Some('\\'), Some(')' | '|')))
}

/// In POSIX brackets a backslash is plain, and so is a `]` that comes first.
fn copy_brackets(letters: &mut Peekable<Chars>, out: &mut String) {
    out.push('[');
    out.extend(letters.next_if_eq(&'^'));
    if letters.next_if_eq(&']').is_some() {
        out.push_str("\\]");
    }
    while let Some(letter) = letters.next() {
        match letter {
            ']' => return out.push(']'),
            '[' if letters.peek() == Some(&':') => {
                out.push('[');
                out.extend(letters.by_ref().take_while(|&letter| letter != ']').chain([']']));
            }
            '\\' | '[' | '&' | '~' => out.extend(['\\', letter]),
            _ if !letter.is_ascii() => push_bytes(letter, out),
            _ => out.push(letter),
        }
    }
}
