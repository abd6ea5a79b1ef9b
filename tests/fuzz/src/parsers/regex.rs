//! The first line is a regex, which is refused or makes fields of nothing but parts of the rest.
#![no_main]

use ringlog_fuzz::Trial;
use ringlog_syslog::{Action, Syntax};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (pattern, text) = data.split_at(data.iter().position(|&byte| byte == b'\n').unwrap_or(0));
    let Ok(pattern) = format!("(?<a>{})", String::from_utf8_lossy(pattern)).parse() else { return };
    let action = Action::Parse(Syntax::Regex(pattern));
    let Some(found) = action.check().ok().and_then(|()| Trial::new(action).parse(text)) else { return };
    for (_, value) in found.members {
        assert!(value.is_empty() || text.windows(value.len()).any(|part| part == value));
    }
});
