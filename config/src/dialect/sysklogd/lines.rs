//! Reads `syslog.conf` and its includes, line by line.

use std::str::FromStr;

use ringlog_syslog::Selector;

use super::blocks::Blocks;
use super::{Rotation, decimal_size};
use crate::config_file::ConfigFile;
use crate::dialect::guard::{Guard, MAX_WORK, size};
use crate::dialect::{Includes, Scanner, Translation};
use crate::error::{Error, Origin, Result, suggest};
use crate::written::Size;

const KEYWORDS: [&str; 7] = ["include", "listen", "notify", "rotate_count", "rotate_size", "secure_mode", "udp_size"];

pub struct Rule {
    pub guard: Guard,
    pub action: String,
    /// What follows the `;` after the action.
    pub options: String,
    pub origin: Origin,
}

#[derive(Default)]
pub struct Lines {
    pub rules: Vec<Rule>,
    pub listen: Vec<(String, Origin)>,
    pub notify: Vec<(String, Origin)>,
    pub secure_mode: Option<u8>,
    pub udp_size: Option<Size>,
    pub rotation: Rotation,
}

/// Whose file it is. busybox's has no blocks, and the C library's names for facilities.
#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Sysklogd,
    Busybox,
}

impl Lines {
    pub fn read(source: &ConfigFile, program: Program, translation: &mut Translation) -> Result<Self> {
        let includes = Includes::below(source, &translation.opener);
        let mut reader = Reader { lines: Lines::default(), program, includes, work: 0, translation };
        reader.file(source.clone())?;
        Ok(reader.lines)
    }
}

struct Reader<'a> {
    lines: Lines,
    program: Program,
    includes: Includes,
    /// The size of all the rules' conditions, each of which has a copy of the blocks that it is in.
    work: usize,
    translation: &'a mut Translation,
}

impl Reader<'_> {
    /// Each file starts outside any block.
    fn file(&mut self, source: ConfigFile) -> Result<()> {
        self.translation.files.insert(source.path.clone());
        let (mut scanner, mut blocks) = (Scanner::new(source), Blocks::default());
        while scanner.peek().is_some() {
            scanner.skip_spaces();
            let start = scanner.at;
            let is_comment = self.program == Program::Busybox && scanner.peek() == Some('#');
            let header = if is_comment { Ok(false) } else { blocks.read_header(&mut scanner, self.translation) };
            let read = match header {
                Ok(false) if !scanner.is_at_line_end() => self.line(&mut scanner, &blocks),
                header => header.map(drop),
            };
            self.translation.recover(read)?;
            if self.work > MAX_WORK {
                let fault = format!("by this line, the rules unfold into more than {MAX_WORK} tests");
                return Err(scanner.since(start).refuse(fault, "use fewer rules, or shorter blocks"));
            }
            // Whatever came of the line, the loop advances.
            scanner.skip_line();
        }
        Ok(())
    }

    fn line(&mut self, scanner: &mut Scanner, blocks: &Blocks) -> Result<()> {
        let start = scanner.at;
        let mut first = scanner.take_while(|letter| letter.is_alphanumeric() || letter == '_');
        // A setting's `=` needs no space before it.
        if scanner.peek() != Some('=') {
            first += &scanner.take_while(|letter| !letter.is_whitespace() && letter != '(');
        }
        // A space may follow the separators within a selector.
        while first.ends_with([';', ',']) && !scanner.is_at_line_end() && scanner.peek().is_some_and(starts_selector) {
            first += &scanner.word();
        }
        let rest = scanner.take_while(|letter| letter != '#');
        let origin = scanner.since(start);
        if !first.contains(['.', ',', '*']) {
            return self.setting(&first.to_ascii_lowercase(), rest.trim().trim_start_matches('=').trim(), origin);
        }
        let (action, options) = rest.split_once(';').unwrap_or((&rest, ""));
        let guard = blocks.guard(selector(&first, self.program).map_err(|error| origin.blame(error))?);
        self.work += size(&guard.condition());
        self.lines.rules.push(Rule { guard, action: action.trim().to_owned(), options: options.to_owned(), origin });
        Ok(())
    }

    fn setting(&mut self, keyword: &str, value: &str, origin: Origin) -> Result<()> {
        let blame = |why: String| origin.blame(Error::from_sentence(&why));
        let number = |most: u32| {
            let found = value.parse().ok().filter(|&number| number <= most);
            found.ok_or_else(|| origin.refuse(format!("`{keyword}` cannot be {value:?}"), format!("use 0 to {most}")))
        };
        match keyword {
            "secure_mode" => self.lines.secure_mode = Some(number(2)? as u8),
            "udp_size" => self.lines.udp_size = Some(Size::from_str(value).map_err(blame)?),
            "rotate_size" => self.lines.rotation.size = Some(decimal_size(value).map_err(blame)?),
            "rotate_count" => self.lines.rotation.count = Some(number(1_000_000)?),
            "listen" => self.lines.listen.push((value.to_owned(), origin)),
            "notify" => self.lines.notify.push((value.to_owned(), origin)),
            "include" => {
                for path in self.includes.expand(value, false, &origin)? {
                    let source = self.includes.enter(&path, &origin)?;
                    self.file(source)?;
                    self.includes.leave();
                }
            }
            _ if keyword.starts_with('$') || ["module", "input", "action", "global", "if"].contains(&keyword) => {
                return Err(origin.refuse("this is rsyslog's language", "read the file with `--dialect rsyslog`"));
            }
            _ => {
                let fault = format!("`{keyword}` is neither a setting nor a selector such as mail.info");
                return Err(origin.refuse(fault, suggest(keyword, KEYWORDS)));
            }
        }
        Ok(())
    }
}

fn starts_selector(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '*'
}

/// In sysklogd `*` takes marks too, and two facilities have other names.
fn selector(text: &str, program: Program) -> Result<Selector> {
    if program == Program::Busybox {
        return Ok(text.parse()?);
    }
    if text.contains(['<', '>']) {
        let hint = "write *.notice for *.>=notice, *.warning for *.>notice, and *.*;*.!notice for *.<notice";
        return Err(Error::new("FreeBSD's comparison flags are not supported").hint(hint));
    }
    let renamed = text.split_inclusive([';', ',', '.']).scan(false, |is_severity, part| {
        let name = part.trim_end_matches([';', ',', '.']);
        let own = match name.to_ascii_lowercase().as_str() {
            _ if *is_severity => name,
            "*" => "*,mark",
            "security" => "audit",
            "unused" => "clock",
            _ => name,
        };
        *is_severity = part.ends_with('.');
        Some(format!("{own}{}", &part[name.len()..]))
    });
    // An error quotes the text as it was written.
    Ok(renamed.collect::<String>().parse().or_else(|_| text.parse())?)
}
