//! impstats: the daemon's counters as a `Stats` input, and its `log.file` as an output of their own.

use std::path::Path;

use ringlog_plan::StatsFormat;
use ringlog_syslog::{Action, Filter, Format};

use super::inputs;
use super::params::{OFF, Params};
use crate::dialect::Translation;
use crate::error::Result;
use crate::written::{Destination, File, Mode, Output, StatsInput};

/// The time is as `ctime` writes it.
const FILE_LINE: &str = "{received:weekday_name} {received:rfc3164} {received:year}: {msg}";

pub(super) fn stats(params: &Params, translation: &mut Translation) -> Result<StatsInput> {
    let (interval, deltas) = (params.seconds("interval")?, params.is_on("resetCounters")?);
    let mut stats = StatsInput { interval, format: format(params)?, deltas, ..StatsInput::default() };
    stats.options.tag = Some("rsyslogd-pstats:".to_owned());
    inputs::set_priority(params, &mut stats.options)?;
    let difference =
        "the statistics have ringlogd's inputs, outputs and counters, and not rsyslog's; see docs/inputs.md";
    translation.note(&params.origin, difference);
    params.note_unless("bracketing", OFF, "no BEGIN or END is logged", translation);
    let mut then = |then| stats.options.filters.push(Filter { when: None, then });
    if let Some(path) = params.get("log.file") {
        let file = File { mode: Some(Mode(0o600)), ..File::literal(Path::new(path.text())) };
        let output =
            Output { format: Some(Format::Template(FILE_LINE.parse()?)), ..Output::new(Destination::File(file)) };
        then(Action::Emit(translation.add_output(output, None, "impstats", Some(&path.origin))?));
    }
    if params.switch("log.syslog")? == Some(false) {
        then(Action::Drop);
    }
    Ok(stats)
}

fn format(params: &Params) -> Result<StatsFormat> {
    let Some(format) = params.get("format") else {
        // `$PStatJSON` and `$PStatCEE`.
        return Ok(match (params.is_on("cee")?, params.is_on("json")?) {
            (true, _) => StatsFormat::Cee,
            (_, true) => StatsFormat::Json,
            _ => StatsFormat::Text,
        });
    };
    match &*format.text().to_ascii_lowercase() {
        "legacy" => Ok(StatsFormat::Text),
        "json" | "json-elasticsearch" => Ok(StatsFormat::Json),
        "cee" => Ok(StatsFormat::Cee),
        _ => Err(format.bad_value("use legacy, json, json-elasticsearch or cee")),
    }
}
