//! What the targets share.

mod fields;

pub use fields::{Trial, checked, escaped};
use jiff::tz::TimeZone;
use ringlog_syslog::{Format, Formatter, PathTemplate, Record};

thread_local! {
    static PATH: PathTemplate = "/log/{host}/{app}-{year}.log".parse().expect("a valid template");
}

/// Whatever a record holds, it is one line in every format, and its path stays in its directory.
pub fn check_rendering(record: &Record) {
    for format in [Format::Traditional, Format::Rfc3339, Format::Rfc3164, Format::Rfc5424, Format::Raw, Format::Json] {
        let mut line = Vec::new();
        Formatter::new(&format, TimeZone::UTC).write(record, &mut line);
        assert!(!line.iter().any(|&byte| byte < b' ' && byte != b'\t'), "{format:?}: {}", line.escape_ascii());
        assert!(format != Format::Json || str::from_utf8(&line).is_ok());
    }
    PATH.with(|template| {
        let mut path = Vec::new();
        template.render(record, &TimeZone::UTC, &mut path);
        assert!(template.could_render(&path), "{}", path.escape_ascii());
        check_path(&path);
    });
}

/// The path is two names below the template's directory, and neither leads elsewhere.
pub fn check_path(path: &[u8]) {
    let names: Vec<&[u8]> =
        path.strip_prefix(b"/log/").expect("the template's directory").split(|&b| b == b'/').collect();
    assert!(names.len() == 2 && names.iter().all(|name| !matches!(name, [] | [b'.', ..]) && !name.contains(&0)));
}

/// Whether the supervisor would open this path for an output with the template above.
pub fn is_granted(path: &[u8]) -> bool {
    PATH.with(|template| template.could_render(path))
}
