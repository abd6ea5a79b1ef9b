//! Which paths are searched: those of the config's outputs, those that have indexes, or those that the user names.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use ringlog_config::plan::Output;
use ringlog_index::names::LogId;
use ringlog_ipc::rotation::split_rotated_name;
use ringlog_syslog::{Format, PathTemplate};

use super::marks::Marks;
use super::options::Search;
use crate::logs::{Indexes, Listings, Location, resolved};
use crate::text::safe;

/// A path at which lines are written. It stands for the files that were rotated from it too.
pub struct Log {
    pub about: Arc<About>,
    /// What its indexes are kept under. There are several if the logs have been moved.
    pub ids: BTreeSet<LogId>,
    /// All of its files are wanted, and not only those in `named`.
    pub is_wanted: bool,
    pub named: BTreeSet<PathBuf>,
    pub marks: Marks,
}

pub struct About {
    pub path: PathBuf,
    /// Its output's place in the config. Only files of different outputs can have taken the same record.
    pub output: u32,
    pub is_indexed: bool,
    pub may_be_json: bool,
    /// Whose lines it holds, by the config.
    pub uid: Option<u32>,
    pub tenant: Option<String>,
}

pub struct Paths<'a> {
    options: &'a Search,
    location: &'a Location,
    pub indexes: &'a Indexes,
    /// By their paths without symbolic links.
    pub logs: BTreeMap<PathBuf, Log>,
    /// Something could not be listed or read for lack of permission.
    pub is_denied: bool,
    outputs: Vec<String>,
    seen: HashSet<PathBuf>,
    seen_ids: HashSet<LogId>,
}

impl<'a> Paths<'a> {
    pub fn find(options: &'a Search, location: &'a Location, indexes: &'a Indexes) -> Result<Self> {
        let outputs = location.outputs.iter().map(|output| output.name.clone()).collect();
        let (logs, seen, seen_ids) = Default::default();
        let mut paths = Paths { options, location, indexes, logs, is_denied: false, outputs, seen, seen_ids };
        paths.refresh();
        if let Some(unknown) = options.output.iter().find(|name| !paths.outputs.contains(name)) {
            let known = safe(paths.outputs.join(", "));
            bail!("no output {unknown:?} writes files; those that do are: {known}");
        }
        for file in &options.file {
            paths.add_named(file).with_context(|| format!("cannot search {}", safe(file.as_os_str().as_bytes())))?;
        }
        Ok(paths)
    }

    /// Adds the paths that have appeared since the last call.
    pub fn refresh(&mut self) {
        let (location, own_uid) = (self.location, nix::unistd::geteuid().to_string());
        for output in &location.outputs {
            let Some(target) = output.file() else { continue };
            // A user may be able to reach its own directory, but not to list the one above.
            let own = target.path.to_string().replace("{uid}", &own_uid);
            for template in BTreeSet::from([target.path.to_string(), own]) {
                for (path, written) in expand(&template, location) {
                    if self.seen.insert(path.clone()) {
                        self.add(path, &written, &output.name);
                    }
                }
            }
        }
        let ids = self.indexes.logs();
        self.is_denied |= ids.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        for id in Vec::from_iter(ids.into_iter().flatten().filter(|id| !self.seen_ids.contains(id))) {
            if let Some(index) = self.indexes.latest(id) {
                self.add(location.path_of(&index.header), index.header.path.as_path(), &index.header.output);
                self.seen_ids.insert(id);
            }
        }
    }

    pub fn has_several_outputs(&self) -> bool {
        let mut outputs = self.logs.values().filter(|log| log.is_searched()).map(|log| log.about.output);
        outputs.next().is_some_and(|first| outputs.any(|other| other != first))
    }

    fn add_named(&mut self, file: &Path) -> Result<()> {
        let path = std::path::absolute(file)?;
        let found = path.metadata();
        ensure!(!found.as_ref().is_ok_and(|found| !found.is_file()), "it is not a plain file");
        let is_live = self.logs.contains_key(&resolved(&path)) || self.indexes.has(&path);
        let rotated = path.file_name().and_then(|name| split_rotated_name(name.as_bytes())).filter(|_| !is_live);
        let live = rotated.map_or(path.clone(), |(live, _)| path.with_file_name(OsStr::from_bytes(live)));
        // A live file may be missing for a while after a rotation.
        match std::fs::File::open(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound || live != path => return Err(error.into()),
            Err(error) if !is_live && Listings::default().open(&live).0.is_empty() => return Err(error.into()),
            _ => {}
        }
        // Without a listing of its directory, a rotated file cannot be found from the live one.
        let is_listed = path.parent().is_some_and(|directory| directory.read_dir().is_ok());
        let first = if is_listed { &live } else { &path };
        let log = self.add(first.clone(), &live, &live.to_string_lossy());
        log.ids.insert(LogId::of(resolved(&live).as_os_str().as_bytes()));
        log.is_wanted |= live == path;
        log.named.extend(path.file_name().map(|name| log.about.path.with_file_name(name)));
        Ok(())
    }

    /// `written` is the path as the daemon knew it.
    fn add(&mut self, path: PathBuf, written: &Path, output: &str) -> &mut Log {
        let (written, Search { output: outputs, file: files, .. }) = (written.as_os_str().as_bytes(), self.options);
        let log = self.logs.entry(resolved(&path)).or_insert_with(|| {
            let number = self.outputs.iter().position(|name| name == output).unwrap_or_else(|| {
                self.outputs.push(output.to_owned());
                self.outputs.len() - 1
            });
            let about = Arc::new(About::new(path, written, number, self.location));
            Log { about, ids: BTreeSet::new(), is_wanted: false, named: BTreeSet::new(), marks: Marks::default() }
        });
        log.ids.insert(LogId::of(written));
        log.is_wanted |= outputs.is_empty() && files.is_empty() || outputs.iter().any(|name| name == output);
        log
    }
}

impl Log {
    pub fn is_searched(&self) -> bool {
        self.is_wanted || !self.named.is_empty()
    }
}

impl About {
    fn new(path: PathBuf, written: &[u8], number: usize, location: &Location) -> Self {
        let output = location.outputs.get(number);
        let target = output.and_then(Output::file);
        let uid = target.and_then(|target| target.path.uid_in(written));
        let name = output.and_then(|output| output.name.strip_prefix("tenant-"));
        let tenant =
            location.tenants.iter().find(|it| name == Some(&it.name) || uid.is_some_and(|uid| it.has_uid(uid)));
        let only_uid = tenant.filter(|it| it.uids.len() == 1 && it.uid_ranges.is_empty()).map(|it| it.uids[0]);
        About {
            path,
            output: number as u32,
            is_indexed: target.is_some_and(|target| target.index),
            may_be_json: output.is_none_or(|output| output.format == Some(Format::Json)),
            uid: uid.or(only_uid),
            tenant: tenant.map(|tenant| tenant.name.clone()),
        }
    }
}

/// Each path that a template has led to, on this machine and as the daemon knew it.
fn expand(template: &str, location: &Location) -> Vec<(PathBuf, PathBuf)> {
    // `/dev/stdout` would lead to this program's own.
    if template.starts_with("/proc/") || template.starts_with("/dev/") && !template.starts_with("/dev/shm/") {
        return Vec::new();
    }
    let root = location.here(Path::new("/"));
    let escaped = root.to_string_lossy().trim_end_matches('/').replace('{', "{{").replace('}', "}}");
    let here = format!("{escaped}{template}").parse::<PathTemplate>();
    let paths = here.into_iter().flat_map(|here| Listings::default().paths_of(&here));
    paths.map(|path| (path.clone(), Path::new("/").join(path.strip_prefix(&root).unwrap_or(&path)))).collect()
}
