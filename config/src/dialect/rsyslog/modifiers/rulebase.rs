//! Gathers the lines of mmnormalize's rulebase, so that they can travel in the config.

use std::path::Path;
use std::sync::Arc;

use ringlog_syslog::Rulebase;

use crate::dialect::Translation;
use crate::dialect::includes::Includes;
use crate::dialect::rsyslog::params::Params;
use crate::error::{Origin, Result};

type Lines = Vec<(String, Origin)>;

pub(super) fn read(params: &Params, translation: &mut Translation) -> Result<Rulebase> {
    let mut lines = Lines::new();
    let mut reader = Reader { includes: Includes::below(&params.origin.file, &translation.opener), translation };
    match (params.get("rulebase"), params.get("rule")) {
        (Some(file), None) => reader.add_file(file.text(), &file.origin, &mut lines)?,
        (None, Some(rules)) => {
            lines.push((Rulebase::VERSION_2.to_owned(), rules.origin.clone()));
            reader.add_text(&rules.values.join("\n"), |_| rules.origin.clone(), &mut lines)?;
        }
        _ => return Err(params.origin.refuse("mmnormalize needs either `rulebase` or `rule`", "give it one of them")),
    }
    let (lines, origins): (_, Vec<Origin>) = lines.into_iter().unzip();
    let rulebase = Rulebase(lines);
    for (index, difference) in rulebase.check().map_err(|(index, fault)| origins[index].blame(fault))? {
        translation.note(&origins[index], difference);
    }
    Ok(rulebase)
}

struct Reader<'a> {
    includes: Includes,
    translation: &'a mut Translation,
}

impl Reader<'_> {
    fn add_file(&mut self, path: &str, origin: &Origin, lines: &mut Lines) -> Result<()> {
        let file = Arc::new(self.includes.enter(Path::new(path), origin)?);
        self.translation.files.insert(file.path.clone());
        self.add_text(&file.text, |span| Origin { file: file.clone(), span }, lines)?;
        self.includes.leave();
        Ok(())
    }

    /// A line goes on in the next for as long as a field is open.
    fn add_text(
        &mut self,
        text: &str,
        locate: impl Fn(std::ops::Range<usize>) -> Origin,
        lines: &mut Lines,
    ) -> Result<()> {
        let (mut line, mut start, mut end, mut is_open) = (String::new(), 0, 0, false);
        for part in text.split('\n') {
            if is_open && part.starts_with("rule=") {
                break;
            }
            (start, end) = (if is_open { start } else { end }, end + part.len() + 1);
            if !is_open && (part.starts_with('#') || part.trim().is_empty()) {
                continue;
            }
            line += part;
            is_open ^= part.matches('%').count() % 2 == 1;
            if is_open {
                continue;
            }
            let (whole, origin) = (std::mem::take(&mut line), locate(start..end - 1));
            match whole.strip_prefix("include=") {
                Some(path) => self.add_file(path.trim(), &origin, lines)?,
                // An included file names its version too.
                None if start == 0 && whole == Rulebase::VERSION_2 && !lines.is_empty() => {}
                // One line past the limit is enough for the check to refuse.
                None if lines.len() > Rulebase::MAX_LINES => {}
                None => lines.push((whole, origin)),
            }
        }
        match is_open {
            true => Err(locate(start..end - 1)
                .refuse("a field in this rule is not closed", "add a `%`, or write %% for a percent sign")),
            false => Ok(()),
        }
    }
}
