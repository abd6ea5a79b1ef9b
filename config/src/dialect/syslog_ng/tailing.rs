//! The sources that follow files.

use std::time::Duration;

use super::Compiler;
use super::options::{Named, Options, read};
use super::patterns::Matcher;
use super::reading::Sender;
use super::tokens::keyword;
use crate::error::Result;
use crate::written::{Input, InputOptions, Interval, TailInput};

impl<'a> Compiler<'a> {
    pub fn tail(&mut self, call: &Options<'a>, path: String, source: &str) -> Result<Input> {
        let pattern = |name| {
            call.get(name)
                .map(|it| Matcher::new(it.value()?, &Options::empty(String::new(), call.origin))?.pattern())
                .transpose()
        };
        let (start, end) = (pattern("multi-line-prefix")?, pattern("multi-line-suffix")?);
        let (record_start, record_end) = match call.text("multi-line-mode")?.map(keyword).as_deref() {
            None | Some("none") => (None, None),
            Some("indented") => (Some("^[^ \\t]".to_owned()), None),
            Some("regexp" | "prefix-garbage") => (start.map(|it| it.to_string()), None),
            Some("prefix-suffix") => (None, end.map(|it| it.to_string())),
            Some(other) => {
                return Err(call
                    .origin
                    .refuse(format!("the mode `{other}` is not supported"), "use indented or regexp"));
            }
        };
        let record_timeout = read(call.get("multi-line-timeout"), Named::number)?.map(Interval::seconds);
        // syslog-ng always polls, so its configs also name files on network mounts.
        let seconds = |it: &Named| {
            it.text()?
                .parse()
                .ok()
                .and_then(|it| Duration::try_from_secs_f64(it).ok())
                .ok_or_else(|| it.refuse("a number of seconds"))
        };
        let poll = call.get("follow-freq").map_or(Ok(Duration::from_secs(1)), seconds)?;
        let max_files = read(call.get("max-files"), Named::number)?;
        let options = InputOptions {
            unparsed: Some(false),
            tag: Some(String::new()),
            ..self.input_options(call, Sender::File, source)?
        };
        let from_start = self.has_run_here(call).then_some(false);
        Ok(Input::Tail(TailInput {
            path,
            poll: (!poll.is_zero()).then_some(Interval(poll)),
            from_start,
            record_start,
            record_end,
            record_timeout,
            max_files,
            options,
            ..TailInput::default()
        }))
    }
}
