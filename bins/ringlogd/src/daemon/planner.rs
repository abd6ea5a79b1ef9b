//! The planner: a short-lived process without privileges that turns a config into a plan.
//!
//! The process that forks it stays as it was, opens each file for it, and reads none of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use nix::fcntl::OFlag;
use ringlog_config::{Dialect, Missing, Opener, Overrides, TableStore, Translation};
use ringlog_helper::unprivileged::{self, MAX_MEMORY};
use ringlog_ipc::planner::{PlanRequest, Planned, TableFiles};
use ringlog_ipc::{Failure, wire};
use ringlog_plan::{Plan, SecretText, Size};
use ringlog_sys::channel::Channel;
use ringlog_sys::frozen::Frozen;
use ringlog_sys::privilege::can_drop_root;
use ringlog_sys::safe_path::{SafePath, open_if_only_root_writes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// For a start and for `--check`, at which a directory service may be slow. The supervisor gives a reload less.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Reads the config. It runs again at each reload.
pub type Read = Rc<dyn Fn(&Opener) -> Result<Translation>>;

#[derive(Clone)]
pub struct Planner {
    pub read: Read,
    pub overrides: Overrides,
}

/// The config in force, to plan again: its RON, its dialect, its notes, the places of its drop-ins, and the secrets
/// that the RON leaves out. An upgrade hands it to the next release.
#[derive(Serialize, Deserialize)]
struct Saved(
    String,
    Dialect,
    Vec<String>,
    BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")] BTreeMap<PathBuf, SecretText>,
);

/// What the planner wants a path opened as.
#[derive(Serialize, Deserialize)]
enum Access {
    Config,
    Tls,
    Table,
    /// With the flags of [`Opener::locate_any`].
    Locate(i32),
}

/// The planner's end of the channel on which it asks for files.
#[derive(Clone)]
struct Parent {
    channel: Rc<Channel>,
    is_root: bool,
    can_drop_root: bool,
}

impl Planner {
    /// For a start.
    pub fn first_plan(&self) -> Result<Planned> {
        let tables = TableFiles::new(None, &[])?;
        let planned = self.plan(PlanRequest::Read, &tables)?;
        tables.seal_for(planned).map_err(|error| anyhow!(error))
    }

    /// The plan warns of what it has to do without.
    pub fn plan(&self, request: PlanRequest, tables: &TableFiles) -> Result<Planned> {
        let text = run(open_config, tables, |parent| {
            let mut translation = match request {
                PlanRequest::Read | PlanRequest::Reload => self.read(parent)?,
                PlanRequest::Again(saved) => {
                    let Saved(text, dialect, notes, places, secrets) = serde_json::from_str(saved)?;
                    let mut translation = parent.opener().read_printed(&text)?;
                    (translation.dialect, translation.notes) = (dialect, notes.into_iter().collect());
                    *translation.drop_in_places() = places;
                    translation.restore_inline_secrets(&secrets);
                    translation
                }
            };
            let (mut plan, mut missing) = translation.plan_to_keep(&self.overrides)?;
            ringlog_output::check_build(&plan)?;
            let faults = if request == PlanRequest::Reload { parent.tls_faults(&plan) } else { Vec::new() };
            ensure!(faults.is_empty(), faults.join("\n"));
            missing.extend(parent.load_tables(&translation, &mut plan, tables, request)?);
            let places = std::mem::take(translation.drop_in_places());
            let (notes, secrets) = (translation.notes.iter().cloned().collect(), translation.inline_secrets());
            let saved = Saved(translation.config.to_ron(), translation.dialect, notes, places, secrets);
            let missing = missing.iter().map(ToString::to_string).collect();
            Ok(Planned { plan, config: serde_json::to_string(&saved)?, missing, tables: None }.to_json()?)
        })?;
        Ok(Planned::from_json(&text)?)
    }

    fn read(&self, parent: &Parent) -> Result<Translation> {
        Ok((self.read)(&parent.opener())?.with_opener(parent.opener()))
    }

    /// For `--check`, which fails for whatever is missing. It starts nothing, so it only warns of who can write a file.
    pub fn check(&self) -> Result<Plan> {
        let refusals = RefCell::new(Vec::new());
        let open = |path: &Path| {
            open_config(path).or_else(|refusal| {
                Opener::open_any(path).inspect(|_| refusals.borrow_mut().push(format!("{}: {refusal}", path.display())))
            })
        };
        let tables = TableFiles::new(None, &[])?;
        let (faults, mut plan): (Vec<String>, Plan) = run(open, &tables, |parent| {
            let translation = self.read(parent)?;
            let mut plan = translation.plan(&self.overrides)?;
            parent.load_tables(&translation, &mut plan, &tables, PlanRequest::Reload)?;
            ringlog_output::check_build(&plan)?;
            Ok((parent.tls_faults(&plan), plan))
        })?;
        plan.warnings.extend(refusals.take().into_iter().chain(plan.missing_programs()).chain(faults));
        Ok(plan)
    }
}

/// Runs `job` in the planner, and opens what it asks for until it is done.
fn run<T: Serialize + DeserializeOwned>(
    open_config: impl Fn(&Path) -> io::Result<File>,
    tables: &TableFiles,
    job: impl FnOnce(&Parent) -> Result<T>,
) -> Result<T> {
    let (ours, theirs) = Channel::pair()?;
    let parent =
        Parent { channel: Rc::new(theirs), is_root: nix::unistd::geteuid().is_root(), can_drop_root: can_drop_root() };
    let plan = || {
        // The name is only for `ps`.
        let _ = nix::sys::prctl::set_name(c"rl-planner");
        job(&parent).map_err(|error| format!("{error:#}"))
    };
    let kept = [tables.descriptors(), vec![parent.channel.as_fd()]].concat();
    let planner = unprivileged::spawn(None, &kept, Some(TIMEOUT), plan)?;
    let outcome = planner.wait(|poll| {
        poll.readable(&ours);
        let Ok(Some(((access, path), _))) = wire::receive::<(Access, Vec<u8>)>(&ours, 0) else { return };
        let path = Path::new(std::ffi::OsStr::from_bytes(&path));
        let file = match access {
            Access::Config => open_config(path),
            Access::Tls => SafePath::find(path, None).and_then(|entry| entry.open(OFlag::O_RDONLY, 0)),
            Access::Table => open_table(path),
            Access::Locate(flags) => Opener::locate_any(path, OFlag::from_bits_truncate(flags)),
        };
        let sent = file.and_then(|file| wire::send(&ours, &None::<Failure>, &[file.as_fd()]));
        // If this fails too, the planner runs out of time.
        let _ = sent.or_else(|error| wire::send(&ours, &Some(Failure::from(error)), &[]));
    });
    match outcome {
        Ok(result) => result.map_err(|refusal| anyhow!(refusal)),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(anyhow!(
            "the planner ended without a plan; it was killed, or the config needs more than {} of memory to check",
            Size(MAX_MEMORY)
        )),
        Err(error) => Err(anyhow!("the planner did not finish: {error}")),
    }
}

/// Whoever can change root's config can run a program as root.
fn open_config(path: &Path) -> io::Result<File> {
    if !nix::unistd::geteuid().is_root() {
        return Opener::open_any(path);
    }
    open_if_only_root_writes(path).map_err(|error| match error.raw_os_error() {
        Some(_) => error,
        None => io::Error::other(format!("root will not run with it: {error}")),
    })
}

/// A table is data, so the user whose job writes it may own it. That user must not have root read another file for it.
fn open_table(path: &Path) -> io::Result<File> {
    if !nix::unistd::geteuid().is_root() {
        return Opener::open_any(path);
    }
    let file = SafePath::find(path, None)?.open(OFlag::O_RDONLY, 0)?;
    match file.metadata()? {
        it if it.is_file() && it.mode() & 0o002 != 0 => Err(io::Error::other("everyone can write it; use `chmod o-w`")),
        _ => Ok(file),
    }
}

impl Parent {
    fn load_tables(
        &self,
        translation: &Translation,
        plan: &mut Plan,
        files: &TableFiles,
        request: PlanRequest,
    ) -> Result<Vec<Missing>> {
        let old = files.old.as_deref().map(Frozen::map).transpose()?;
        let store = TableStore {
            open: &|path| self.open(Access::Table, path),
            images: &files.new,
            old_images: old.as_ref().map_or(&[], AsRef::as_ref),
            old_places: &files.old_places,
            keeps_old: request != PlanRequest::Reload,
        };
        match request {
            PlanRequest::Reload => Ok(translation.load_tables(plan, &store).map(|()| Vec::new())?),
            _ => Ok(translation.load_tables_without_missing(plan, &store)),
        }
    }

    fn opener(&self) -> Opener {
        let (one, other) = (self.clone(), self.clone());
        let mut opener = Opener::new(move |path| one.open(Access::Config, path));
        opener.must_stay_root = self.is_root && !self.can_drop_root;
        opener.on_behalf(self.is_root, move |path, flags| other.open(Access::Locate(flags.bits()), path))
    }

    fn tls_faults(&self, plan: &Plan) -> Vec<String> {
        ringlog_net::tls::faults(plan, &|path| ringlog_child::read_tls_file(self.open(Access::Tls, path)?))
    }

    fn open(&self, access: Access, path: &Path) -> io::Result<File> {
        // A longer one would not fit a message.
        if path.as_os_str().len() >= nix::libc::PATH_MAX as usize {
            return Err(nix::Error::ENAMETOOLONG.into());
        }
        wire::send(&self.channel, &(access, path.as_os_str().as_bytes()), &[])?;
        match wire::wait_for::<Option<Failure>>(&self.channel, 1)? {
            (Some(failure), _) => Err(failure.into()),
            (None, mut file) => Ok(file.pop().ok_or(nix::Error::EMFILE)?.into()),
        }
    }
}
