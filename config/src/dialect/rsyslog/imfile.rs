//! imfile: a tailed file, and how its lines become records.

use ringlog_syslog::{Action, Facility, Field, Filter};

use super::inputs;
use super::params::Params;
use crate::dialect::Translation;
use crate::dialect::posix_regex::{self, Syntax};
use crate::error::Result;
use crate::written::{Interval, TailInput};

pub(super) const TUNING: &str = "statefile* persiststate* maxlinesatonce maxsubmitatonce deletestateonfile* removestateondelete \
    reopenontruncate sortfiles normalizepath timeoutgranularity discardtruncatedmsg msgdiscardingerror \
    filenotfounderror delay.message";
/// rsyslog holds an unfinished record for ever. This is the longest that a `Tail` can.
const LONGEST_WAIT: Interval = Interval::seconds(7 * 86_400);

pub(super) fn tail(params: &Params, notes: &mut Translation) -> Result<TailInput> {
    // Every record has its file's name.
    params.get("addMetadata");
    let polling_interval = params.seconds("pollingInterval")?.unwrap_or(Interval::seconds(10));
    let mut tail = TailInput {
        path: params.required("file")?.text().to_owned(),
        poll: (params.text("mode") == Some("polling")).then_some(polling_interval),
        from_start: params.is_on("freshStartTail")?.then_some(false),
        ignore_older_than: params.seconds("ignoreOlderThan")?,
        ..TailInput::default()
    };
    tail.options.tag = Some(params.required("tag")?.text().to_owned());
    inputs::set_priority(params, &mut tail.options)?;
    tail.options.facility = tail.options.facility.or(Facility::from_code(16));
    tail.options.unparsed = params.is_on("needParse")?.then_some(false);
    tail.options.header_by_position = tail.options.unparsed.is_some();
    join_lines(params, &mut tail, notes)?;
    if params.is_on("addCeeTag")? {
        tail.options.filters.push(rewrite("^", "@cee:")?);
    }
    params.note_unless("trimLineOverBytes", &["0"], "a line is cut only at maxMessageSize", notes);
    for name in ["maxBytesPerMinute", "maxLinesPerMinute"] {
        params.note_unless(name, &["0"], "every line is read", notes);
    }
    Ok(tail)
}

fn join_lines(params: &Params, tail: &mut TailInput, notes: &mut Translation) -> Result<()> {
    let regex = |name| {
        let Some(regex) = params.get(name) else { return Ok(None) };
        let compiled = posix_regex::compile(regex.text(), Syntax::Extended).map_err(|error| regex.origin.blame(error));
        compiled.map(|pattern| Some(pattern.to_string()))
    };
    let (timeout, escapes) = (params.seconds("readTimeout")?, params.switch("escapeLF")? != Some(false));
    let replacement = params.text("escapeLF.replacement");
    let (start, end, usual_replacement) =
        match (regex("startmsg.regex")?, regex("endmsg.regex")?, params.get("readMode")) {
            (None, None, mode) => match mode.map(|mode| (mode, mode.text())) {
                None | Some((_, "0")) => return Ok(()),
                Some((_, "1")) => (None, Some("^$".to_owned()), "#012"),
                Some((_, "2")) => (Some(r"^[^ \t]".to_owned()), None, "#012"),
                Some((mode, _)) => return Err(mode.bad_value("use 0, 1 or 2")),
            },
            (start, end, _) => (start, end, r"\n"),
        };
    (tail.record_start, tail.record_end, tail.record_timeout) = (start, end, timeout.or(Some(LONGEST_WAIT)));
    // `$InputFileReadMode` comes with no escaping.
    let is_legacy = params.get("readMode").is_some_and(|mode| mode.spelling.starts_with('$'));
    if escapes && !is_legacy {
        tail.options.filters.push(rewrite(r"\n", replacement.unwrap_or(usual_replacement))?);
    } else {
        let difference = "outside JSON, a record's newlines are written as #012, so that it cannot pose as several";
        params.note(if is_legacy { "readMode" } else { "escapeLF" }, difference, notes);
    }
    Ok(())
}

/// Replaces each match in the text.
fn rewrite(regex: &str, text: &str) -> Result<Filter> {
    Ok(Filter { when: None, then: Action::Rewrite(Field::Msg, regex.parse()?, text.replace('$', "$$")) })
}
