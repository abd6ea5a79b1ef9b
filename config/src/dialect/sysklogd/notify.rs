//! `notify`, as program outputs that take the daemon's own announcements of rotations.

use ringlog_plan::{INTERNAL_INPUT, ROTATED_TEXT};
use ringlog_syslog::{Action, Condition, Field, Filter, Format};

use crate::dialect::Translation;
use crate::error::{Origin, Result};
use crate::written::{Destination, Interval, Output, Program};

/// The handler. The program is `$0` and the path is a variable, so the shell never reads either as code.
const RUN_FOR_EACH_LINE: &str =
    r#"while IFS= read -r path; do "$0" "$path" </dev/null >&2 || echo "$0 exited with $?" >&2; printf 1; done"#;
/// A program that takes longer is ended, and run again.
const TIMEOUT: Interval = Interval::seconds(3600);

/// They must come before the other outputs. An announcement stops at the last of them: in a file, it could cause the
/// next rotation.
pub(super) fn add_outputs(translation: &mut Translation, programs: &[(String, Origin)]) -> Result<()> {
    // Only the name of the process comes before the text, so no message that quotes a sender can match.
    let announcement = format!("^[^ ]+: {ROTATED_TEXT} (/.*)$");
    for (index, (program, origin)) in programs.iter().enumerate() {
        let command = ["/bin/sh", "-c", RUN_FOR_EACH_LINE, program].map(str::to_owned).into();
        let stop = (index + 1 == programs.len()).then_some(Filter { when: None, then: Action::Stop });
        let output = Output {
            from: Some(vec![INTERNAL_INPUT.to_owned()]),
            when: Some(Condition::Regex(Field::Msg, announcement.parse()?)),
            filters: Vec::from_iter(stop),
            format: Some(Format::Template(format!("{{msg:regex='{announcement}',group=1}}").parse()?)),
            ..Output::new(Destination::Program(Program { command, timeout: Some(TIMEOUT), ..Program::default() }))
        };
        translation.add_output(output, Some(&format!("notify{program}")), "", Some(origin))?;
        translation.note(origin, format!("{program} does not run as root, as it would under sysklogd"));
    }
    Ok(())
}
