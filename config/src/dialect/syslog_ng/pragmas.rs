//! The lines that start with `@`.

use std::collections::HashMap;
use std::path::Path;

use super::lexer::Lexer;
use super::tokens::{Token, keyword};
use crate::error::{Origin, Result};

const DATA_DIRECTORY: &str = "/usr/share/syslog-ng";

pub(super) struct Pragmas {
    pub defines: HashMap<String, String>,
    /// A config without `@version` is taken for a current one.
    pub version: (u32, u32),
}

impl Pragmas {
    pub fn new(config: &Path) -> Self {
        let directory = config.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new(".")).display();
        let defines = [
            ("syslog-ng-root", "/usr".to_owned()),
            ("syslog-ng-data", DATA_DIRECTORY.to_owned()),
            ("syslog-ng-include", format!("{DATA_DIRECTORY}/include")),
            ("syslog-ng-sysconfdir", directory.to_string()),
            ("scl-root", format!("{DATA_DIRECTORY}/include/scl")),
            ("include-path", format!("{directory}:{DATA_DIRECTORY}/include")),
            ("module-path", "/usr/lib/syslog-ng".to_owned()),
            ("module-install-dir", "/usr/lib/syslog-ng".to_owned()),
            ("tty10", virtual_console().to_owned()),
        ];
        Pragmas {
            defines: defines.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
            version: (4, 0),
        }
    }
}

/// Where Debian's config shows warnings.
pub(super) fn virtual_console() -> &'static str {
    if Path::new("/dev/tty10").exists() { "/dev/tty10" } else { "/dev/null" }
}

impl Lexer<'_> {
    /// Returns the tokens of what it includes.
    pub fn pragma(&mut self, line: &str, origin: &Origin, context: &str) -> Result<Vec<Token>> {
        let line = line[1..].trim_start();
        let (name, rest) = line.split_at(line.find(|letter: char| !letter.is_ascii_alphabetic()).unwrap_or(line.len()));
        let words = self.words(rest.trim_start().trim_start_matches(':'), origin)?;
        let words = Vec::from_iter(words.iter().filter(|word| !word.is_mark(";")).map(|word| word.text.as_str()));
        match (keyword(name).as_str(), &words[..]) {
            ("version", ["current"]) | ("line" | "requires", _) => {}
            ("version", [number]) if let Some(version) = version(number) => self.pragmas.version = version,
            ("define", [name, value]) => _ = self.pragmas.defines.insert(keyword(name), (*value).to_owned()),
            ("include", [pattern]) => return self.include(pattern, origin, context),
            ("module", ["confgen", ..]) => {
                return Err(origin.refuse("confgen is not supported", "write out what its program prints"));
            }
            // What a module would add is refused where it is used.
            ("module", [_, ..]) => {}
            _ => {
                let hint = "write `@version: 3.38`, `@include \"FILE\"`, `@define NAME \"VALUE\"` or `@module NAME`";
                return Err(origin.refuse("this line is not understood", hint));
            }
        }
        Ok(Vec::new())
    }

    pub fn include(&mut self, pattern: &str, origin: &Origin, context: &str) -> Result<Vec<Token>> {
        // syslog-ng's library is made of modules that are not here. Those of its blocks that work are built in.
        let is_library = ["scl/", &self.pragmas.defines["scl-root"]].iter().any(|start| pattern.starts_with(start));
        if is_library || Path::new(pattern).ends_with("scl.conf") {
            return Ok(Vec::new());
        }
        let places =
            self.pragmas.defines["include-path"].split(':').map(|directory| Path::new(directory).join(pattern));
        let places = Vec::from_iter(places.map(|place| place.to_string_lossy().into_owned()));
        let mut found = places.iter().map(|place| self.includes.expand(place, true, origin));
        let files = match found.find(|files| !files.as_ref().is_ok_and(Vec::is_empty)) {
            Some(files) => files?,
            None => self.includes.expand(&places[0], false, origin)?,
        };
        let mut tokens = Vec::new();
        // Of a directory, syslog-ng takes no file with such a character in its name, as editors leave them.
        let is_plain = |name: &str| name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter));
        for file in files {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if pattern.contains(['*', '?', '[']) || pattern.ends_with(&*name) || is_plain(&name) {
                let source = self.includes.enter(&file, origin)?;
                tokens.extend(self.file(source, context)?);
                self.includes.leave();
            }
        }
        Ok(tokens)
    }
}

fn version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
