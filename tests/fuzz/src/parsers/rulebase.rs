//! The last line is a text, and those before it a rulebase, which is refused or parses that text within the limits.
#![no_main]

use ringlog_fuzz::Trial;
use ringlog_syslog::{Action, Rulebase, Syntax};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(end) = data.iter().rposition(|&byte| byte == b'\n') else { return };
    let (rules, text) = (String::from_utf8_lossy(&data[..end]), &data[end + 1..]);
    let action = Action::Parse(Syntax::Rulebase(Rulebase(rules.split('\n').map(str::to_owned).collect())));
    if action.check().is_err() {
        return;
    }
    let mut trial = Trial::new(action);
    if trial.parse(text).is_none() {
        let found = trial.run(text, true, ringlog_fuzz::checked);
        assert!(found.is_cut || found.members[0].1 == text && text.ends_with(&found.members[1].1));
    }
});
