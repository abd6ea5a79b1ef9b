//! Why a config was refused: what is wrong, where, and what to try.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use ringlog_syslog::SettingError;

use crate::config_file::ConfigFile;
use crate::secrets;
use crate::written::spellings;

/// How many errors a report shows.
pub(crate) const MAX_ERRORS: usize = 20;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// One error or several. `Display` gives a report of them all, and [`Error::summary`] one line on the first.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone, Default)]
struct Details {
    message: String,
    hint: Option<String>,
    keys: Vec<String>,
    origin: Option<Origin>,
    /// What follows it was not checked.
    ends_the_search: bool,
    /// Those after the first.
    others: Vec<Error>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    /// Values refuse themselves in one sentence: the fault, a semicolon, and what to try.
    pub(crate) fn from_sentence(sentence: &str) -> Self {
        match sentence.rsplit_once("; ").filter(|(fault, _)| fault.matches('"').count() % 2 == 0) {
            Some((fault, hint)) => Error::new(fault).hint(hint),
            None => Error::new(sentence),
        }
    }

    pub(crate) fn given_twice(key: &str) -> Self {
        let older = spellings::older(key).map(|older| format!(" (`{older}` is its older spelling)"));
        Error::new(format!("the key `{key}` is given twice{}", older.unwrap_or_default())).hint("remove one of the two")
    }

    /// All of them as one, less those that repeat a fault at one place. Each file's are in the order of its lines.
    pub(crate) fn join(errors: impl IntoIterator<Item = Error>) -> Option<Error> {
        let mut all: Vec<Error> = Vec::new();
        for mut error in errors {
            let others = std::mem::take(&mut error.0.others);
            for error in [error].into_iter().chain(others) {
                if all.len() <= MAX_ERRORS && !all.iter().any(|known| known.repeats(&error)) {
                    let is_later = |known: &Error| {
                        known.position().zip(error.position()).is_some_and(|(one, new)| one.0 == new.0 && one.1 > new.1)
                    };
                    all.insert(all.iter().position(is_later).unwrap_or(all.len()), error);
                }
            }
        }
        let mut all = all.into_iter();
        let mut first = all.next()?;
        first.0.others = all.collect();
        Some(first)
    }

    pub(crate) fn position(&self) -> Option<(&Path, usize)> {
        self.0.origin.as_ref().map(|Origin { file, span }| (file.path.as_path(), span.start))
    }

    fn repeats(&self, other: &Error) -> bool {
        let is_same_place = self.position().is_some() || self.0.keys == other.0.keys;
        self.0.message == other.0.message && self.position() == other.position() && is_same_place
    }

    pub(crate) fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub(crate) fn ending_the_search(mut self) -> Self {
        self.0.ends_the_search = true;
        self
    }

    /// Puts outer keys first, as the error travels outwards.
    pub(crate) fn at(mut self, keys: &[&str]) -> Self {
        self.0.keys.splice(..0, keys.iter().map(|&key| key.to_owned()));
        self
    }

    pub(crate) fn in_file(mut self, source: &ConfigFile, span: Range<usize>) -> Self {
        self.0.origin = Some(Origin { file: Arc::new(source.clone()), span });
        self
    }

    /// The keys that lead to the fault, such as `outputs`, `messages`, `from`.
    pub(crate) fn keys(&self) -> &[String] {
        &self.0.keys
    }

    /// File, line, fault and hint on one line.
    pub fn summary(&self) -> String {
        let origin = self.0.origin.as_ref().map(|origin| format!("{origin}: "));
        let hint = self.0.hint.as_ref().map(|hint| format!("; {hint}"));
        format!("{}{}{}", origin.unwrap_or_default(), self.title(), hint.unwrap_or_default())
    }

    pub(crate) fn title(&self) -> String {
        let message = &self.0.message;
        match self.0.keys.as_slice() {
            [table, name, ..] if ["inputs", "outputs", "tables", "tenants"].contains(&table.as_str()) => {
                format!("{} {name:?}: {message}", table.trim_end_matches('s'))
            }
            _ => message.clone(),
        }
    }

    fn report(&self) -> String {
        let snippet = self.0.origin.as_ref().map(|Origin { file, span }| {
            let annotation = AnnotationKind::Primary.span(span.clone());
            Snippet::source(secrets::masked(&file.text)).path(file.path.to_string_lossy()).annotation(annotation)
        });
        let report = Group::with_title(Level::ERROR.primary_title(self.title()))
            .elements(snippet)
            .elements(self.0.hint.as_ref().map(|hint| Level::HELP.message(hint)));
        let text = Renderer::plain().render(&[report]);
        // With no lines to show, the margin beside them is left out too.
        if self.0.origin.is_none() { text.replacen("\n |\n", "\n", 1) } else { text }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut all = [self].into_iter().chain(&self.0.others);
        f.write_str(&all.clone().take(MAX_ERRORS).map(Error::report).collect::<Vec<_>>().join("\n\n"))?;
        if self.0.others.len() >= MAX_ERRORS {
            write!(f, "\n\nThere are more errors; only {MAX_ERRORS} are shown at a time.")?;
        } else if all.any(|error| error.0.ends_the_search) {
            f.write_str("\n\nThere may be more errors; with such large patterns, only the first are looked for.")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.summary())
    }
}

impl std::error::Error for Error {}

impl From<SettingError> for Error {
    fn from(error: SettingError) -> Self {
        Error::from_sentence(&error.to_string())
    }
}

/// A place in a config's text, for errors and notes.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub file: Arc<ConfigFile>,
    pub span: Range<usize>,
}

impl Origin {
    /// Its text without white space, which tells a rule from others with the same action.
    pub fn rule_text(&self) -> String {
        self.file.text[self.span.clone()].split_whitespace().collect()
    }

    pub fn refuse(&self, fault: impl Into<String>, hint: impl Into<String>) -> Error {
        self.blame(Error::new(fault).hint(hint))
    }

    pub fn blame(&self, error: impl Into<Error>) -> Error {
        let mut error = error.into();
        error.0.origin = Some(self.clone());
        error
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = self.file.text[..self.span.start].split('\n').count();
        write!(f, "{}:{line}", self.file.path.display())
    }
}

/// Says under which keys a result's error arose.
pub(crate) trait At<T> {
    fn at(self, keys: &[&str]) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, keys: &[&str]) -> Result<T> {
        self.map_err(|error| error.into().at(keys))
    }
}

/// A hint for a name that is not among `known`: the nearest, or else the list.
pub(crate) fn suggest<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 40;
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(found, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.len() > MAX_LISTED => format!("use one of {}, ...", known[..MAX_LISTED].join(", ")),
        None => format!("use one of {}", known.join(", ")),
    }
}

/// The name among `known` of which `found` may be a misspelling.
pub(crate) fn nearest<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let short = |name: &str| name.chars().take(100).flat_map(char::to_lowercase).collect::<String>();
    let found = short(found);
    let rated = known.into_iter().map(|name| (strsim::normalized_damerau_levenshtein(&found, &short(name)), name));
    rated.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(likeness, _)| *likeness >= 0.6).map(|(_, name)| name)
}
