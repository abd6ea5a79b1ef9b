//! A glob, as one part for each name in a path.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use glob::Pattern;
use ringlog_ipc::tail::name_matches;

pub enum Part {
    Name(String),
    Wild(Pattern),
    /// `**`: any number of directories that are not hidden.
    Directories,
}

pub struct Parts(pub Vec<Part>);

impl Parts {
    pub fn new(glob: &str) -> io::Result<Self> {
        let mut names: Vec<&str> = glob.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        names.dedup_by(|one, other| *one == "**" && *other == "**");
        if names.last() == Some(&"**") {
            names.push("*");
        }
        let part = |name: &str| match name {
            "**" => Ok(Part::Directories),
            _ if name.contains(['*', '?', '[']) => Pattern::new(name).map(Part::Wild).map_err(io::Error::other),
            _ => Ok(Part::Name(name.to_owned())),
        };
        names.into_iter().map(part).collect::<io::Result<_>>().map(Parts)
    }

    pub fn matches(&self, path: &Path) -> bool {
        let names: Vec<Component> = path.components().collect();
        matches!(names.split_first(), Some((Component::RootDir, names)) if names.len() <= MAX_DEPTH && matches(&self.0, names))
    }
}

/// The most names in a path.
pub const MAX_DEPTH: usize = 64;

fn matches(parts: &[Part], names: &[Component]) -> bool {
    let (Some((part, later_parts)), Some((name, later_names))) = (parts.split_first(), names.split_first()) else {
        return parts.is_empty() && names.is_empty();
    };
    let text = name.as_os_str().as_bytes();
    match part {
        Part::Name(wanted) => wanted.as_bytes() == text && matches(later_parts, later_names),
        Part::Wild(pattern) => text != b".." && name_matches(pattern, text) && matches(later_parts, later_names),
        Part::Directories => matches(later_parts, names) || (!text.starts_with(b".") && matches(parts, later_names)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_stay_within_their_dir() {
        for (glob, path, expected) in [
            ("/log/*.log", "/log/a.log", true),
            ("/log/*.log", "/log/deep/a.log", false),
            ("/log/*.log", "/log/.a.log", false),
            ("/log/*.log", "log/a.log", false),
            ("/log/.*/x", "/log/../x", false),
            ("/log/**/x", "/log/../x", false),
            ("/log/*/x", "/log//x", false),
            ("/log/**/x", "/log/x", true),
            ("/log/**", "/log/a/b/c", true),
        ] {
            assert_eq!(Parts::new(glob).unwrap().matches(Path::new(path)), expected, "{glob} and {path}");
        }
    }
}
