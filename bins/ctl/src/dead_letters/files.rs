//! Finding and reading each output's files of dead letters.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ringlog_config::plan::DEAD_LETTERS_EXTENSION;
use ringlog_ipc::dead_letters::{Form, Letter};
use ringlog_ipc::instance::{PIPE_DEAD_LETTERS, PIPE_INSTANCES, PIPE_OUTPUT};
use ringlog_sys::files::{names_in, unless_missing};

use crate::spool::store::Store;
use crate::text::say;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Files {
    pub output: String,
    pub base: PathBuf,
}

impl Files {
    /// Those that a running daemon names, and those in the usual places.
    pub fn all(stores: &[Store]) -> Result<BTreeSet<Files>> {
        let mut found = BTreeSet::new();
        for Store { state_dir, status, .. } in stores {
            for (output, known) in status.iter().flat_map(|status| &status.outputs) {
                found.extend(
                    known.dead_letter_path.as_ref().map(|base| Files { output: output.clone(), base: base.into() }),
                );
            }
            for name in names_in(state_dir).with_context(|| format!("cannot look into {}", state_dir.display()))? {
                let Some((output, _)) = name.split_once(DEAD_LETTERS_EXTENSION) else { continue };
                found.insert(Files {
                    output: output.into(),
                    base: state_dir.join(output.to_owned() + DEAD_LETTERS_EXTENSION),
                });
            }
            let of_pipe = state_dir.ancestors().nth(2).filter(|dir| dir.ends_with(PIPE_INSTANCES) && status.is_none());
            found.extend(of_pipe.map(|dir| Files { output: PIPE_OUTPUT.into(), base: dir.join(PIPE_DEAD_LETTERS) }));
        }
        Ok(found)
    }

    /// Those that exist, oldest first.
    pub fn paths(&self) -> Vec<(Form, PathBuf)> {
        let of_form = |form: Form| [(form, form.resend_path(&self.base)), (form, form.path(&self.base))];
        Form::ALL.into_iter().flat_map(of_form).filter(|(_, path)| path.is_file()).collect()
    }

    pub fn is_resending(&self) -> bool {
        Form::ALL.iter().any(|form| form.resend_path(&self.base).is_file())
    }

    /// A record that a kill has had stored twice is visited once.
    pub fn each(&self, mut visit: impl FnMut(&Letter) -> Result<()>) -> Result<()> {
        let mut seen = HashSet::new();
        let mut once =
            |letter: &Letter| if letter.record.is_empty() || seen.insert(key(letter)) { visit(letter) } else { Ok(()) };
        self.paths().iter().try_for_each(|(form, path)| read(*form, path, &mut once))
    }
}

/// The same for a letter that is refused again.
pub fn key(letter: &Letter) -> u64 {
    let mut hasher = DefaultHasher::new();
    (letter.id(), &letter.text).hash(&mut hasher);
    hasher.finish()
}

fn read(form: Form, path: &Path, visit: &mut impl FnMut(&Letter) -> Result<()>) -> Result<()> {
    let cannot_read = || format!("cannot read {}", path.display());
    let opened = File::open(path).map(Some).or_else(|error| unless_missing(error, None)).with_context(cannot_read)?;
    let Some(file) = opened.filter(|file| file.metadata().is_ok_and(|metadata| metadata.len() > 0)) else {
        return Ok(());
    };
    let (mut file, mut damaged) = (BufReader::new(file), 0);
    if let Err(error) = form.skip_header(&mut file) {
        say(format_args!("{}: {error}", cannot_read()));
        return Ok(());
    }
    while let Some(line) = form.read(&mut file).with_context(cannot_read)? {
        damaged += u64::from(line.is_none());
        line.iter().try_for_each(&mut *visit)?;
    }
    if damaged > 0 {
        say(format_args!("{}: torn or damaged lines are left out: {damaged}", path.display()));
    }
    Ok(())
}
