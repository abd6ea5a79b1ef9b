//! Why a config was refused: what is wrong, where, and what to try.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use ringlog_syslog::SettingError;

use crate::config_file::ConfigFile;

/// `Display` gives a report of several lines, and [`Error::summary`] one line for a log.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone, Default)]
struct Details {
    message: String,
    hint: Option<String>,
    place: Vec<String>,
    origin: Option<(ConfigFile, Range<usize>)>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    pub(crate) fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Puts keys before the place, as the error travels outwards.
    pub(crate) fn at(mut self, keys: &[&str]) -> Self {
        self.0.place.splice(..0, keys.iter().map(|&key| key.to_owned()));
        self
    }

    pub(crate) fn in_file(mut self, source: &ConfigFile, span: Range<usize>) -> Self {
        self.0.origin = Some((source.clone(), span));
        self
    }

    /// The keys that lead to the fault, such as `outputs`, `messages`, `from`.
    pub(crate) fn place(&self) -> &[String] {
        &self.0.place
    }

    /// File, line, fault and hint on one line.
    pub fn summary(&self) -> String {
        let origin = self.0.origin.as_ref().map(|(source, span)| {
            format!("{}:{}: ", source.path.display(), source.text[..span.start].split('\n').count())
        });
        let hint = self.0.hint.as_ref().map(|hint| format!("; {hint}"));
        format!("{}{}{}", origin.unwrap_or_default(), self.title(), hint.unwrap_or_default())
    }

    fn title(&self) -> String {
        let message = &self.0.message;
        match self.0.place.as_slice() {
            [table, name, ..] if ["inputs", "outputs", "tenants"].contains(&table.as_str()) => {
                format!("{} {name:?}: {message}", table.trim_end_matches('s'))
            }
            _ => message.clone(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let snippet = self.0.origin.as_ref().map(|(source, span)| {
            let annotation = AnnotationKind::Primary.span(span.clone());
            Snippet::source(&source.text).path(source.path.to_string_lossy()).annotation(annotation)
        });
        let report = Group::with_title(Level::ERROR.primary_title(self.title()))
            .elements(snippet)
            .elements(self.0.hint.as_ref().map(|hint| Level::HELP.message(hint)));
        let text = Renderer::plain().render(&[report]);
        // With no lines to show, the margin beside them is left out too.
        f.write_str(&if self.0.origin.is_none() { text.replacen("\n |\n", "\n", 1) } else { text })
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

impl Error {
    /// Values refuse themselves in one sentence: the fault, a semicolon, and what to try.
    pub(crate) fn from_sentence(sentence: &str) -> Self {
        match sentence.rsplit_once("; ").filter(|(fault, _)| fault.matches('"').count() % 2 == 0) {
            Some((fault, hint)) => Error::new(fault).hint(hint),
            None => Error::new(sentence),
        }
    }
}

/// Says under which keys a result's error arose.
pub(crate) trait At<T> {
    fn at(self, keys: &[&str]) -> Result<T, Error>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, keys: &[&str]) -> Result<T, Error> {
        self.map_err(|error| error.into().at(keys))
    }
}

/// A hint for a name that is not among `known`: the nearest, or else the list.
pub(crate) fn suggest<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 40;
    let known: Vec<&str> = known.into_iter().collect();
    let found: String = found.chars().take(100).flat_map(char::to_lowercase).collect();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&found, &name.to_lowercase());
    match known.iter().map(|&name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness >= 0.6 => format!("did you mean `{name}`?"),
        _ if known.len() > MAX_LISTED => format!("use one of {}, ...", known[..MAX_LISTED].join(", ")),
        _ => format!("use one of {}", known.join(", ")),
    }
}
