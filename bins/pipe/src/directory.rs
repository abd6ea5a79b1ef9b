//! A pipe's state directory. Each instance that runs at one time has a directory of its own in it.
//!
//! ```text
//! run -> pipe/current -> pipe/N/run       the newest instance, for `ringlogctl --run-dir`
//! pipe/N/{claim,run,state}                one instance: its lock, and a supervisor's two directories
//! pipe/{dead-letters,turns}
//! ```

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use ringlog_ipc::instance::{MAX_PIPE_INSTANCES, PIPE_INSTANCES, holder};
use ringlog_queue::store::has_backlog;

use super::Options;

pub const RUN_LINK: &str = "run";
const CURRENT: &str = "current";

/// The starts of the names of variables that differ from one login or service start to the next.
const TRANSIENT_VARIABLES: &str = "INVOCATION_ID JOURNAL_STREAM SYSTEMD_ NOTIFY_SOCKET LISTEN_FD LISTEN_PID WATCHDOG_ \
    MEMORY_PRESSURE_ RC_ SSH_ SUDO_ XDG_SESSION_ DBUS_SESSION_ TMUX STY WINDOWID DISPLAY TERM COLORTERM COLUMNS LINES \
    LS_COLORS SHLVL OLDPWD";

#[derive(Clone)]
pub struct PipeDir {
    pub path: PathBuf,
}

pub struct InstanceDir {
    number: u32,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
    /// Locked.
    pub claim: File,
}

impl PipeDir {
    pub fn open(options: &Options) -> Result<Self> {
        let path = match &options.state_dir {
            Some(path) => std::path::absolute(path)?,
            None => default_path(options)?,
        };
        make_private(&path.join(PIPE_INSTANCES))?;
        let _ = symlink(PipeDir::link_target(), path.join(RUN_LINK));
        Ok(PipeDir { path })
    }

    pub fn link_target() -> PathBuf {
        Path::new(PIPE_INSTANCES).join(CURRENT)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(PIPE_INSTANCES).join(name)
    }

    /// A free instance directory: one with a backlog if there is any, so that its lines go first.
    pub fn take_instance(&self) -> Result<InstanceDir> {
        let first_free = || (0..MAX_PIPE_INSTANCES).find_map(|number| self.claim(number).transpose());
        let instance = self.take_abandoned(None).map(Ok).or_else(first_free).transpose()?;
        instance
            .with_context(|| format!("{MAX_PIPE_INSTANCES} instances are running in {} already", self.path.display()))
    }

    /// A directory whose instance has gone and left lines behind.
    pub fn take_abandoned(&self, own: Option<&InstanceDir>) -> Option<InstanceDir> {
        let dir = |number: &u32| self.file(&number.to_string());
        let existing = (0..MAX_PIPE_INSTANCES).take_while(|number| dir(number).exists());
        let others = existing.filter(|&number| own.is_none_or(|own| own.number != number));
        let mut with_backlog =
            others.filter(|number| has_backlog(&dir(number).join("run"), &dir(number).join("state")));
        with_backlog.find_map(|number| self.claim(number).ok()?)
    }

    fn claim(&self, number: u32) -> Result<Option<InstanceDir>> {
        let path = self.file(&number.to_string());
        make_private(&path)?;
        let claim = File::create(path.join("claim")).with_context(|| format!("cannot write in {}", path.display()))?;
        let (run_dir, state_dir) = (path.join("run"), path.join("state"));
        Ok(claim.try_lock().is_ok().then_some(InstanceDir { number, run_dir, state_dir, claim }))
    }

    /// Points the link at `instance`. Unless `always`, a link to another instance that runs is left alone.
    pub fn point_at(&self, instance: &InstanceDir, always: bool) -> io::Result<()> {
        let (link, target) = (self.file(CURRENT), PathBuf::from(format!("{}/run", instance.number)));
        if fs::read_link(&link).is_ok_and(|now| now == target) || (!always && holder(&link)?.is_some()) {
            return Ok(());
        }
        let draft = instance.run_dir.with_file_name("link");
        let _ = fs::remove_file(&draft);
        symlink(target, &draft).and_then(|()| fs::rename(draft, link))
    }

    /// Default directories of the same command in another environment, in which lines wait for nobody.
    pub fn stranded_siblings(&self) -> Vec<PathBuf> {
        let stem = |path: &Path| Some(path.file_name()?.to_str()?.rsplit_once('-')?.0.to_owned());
        let entries = self.path.parent().and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten().flatten();
        let siblings =
            entries.map(|entry| entry.path()).filter(|path| *path != self.path && stem(path) == stem(&self.path));
        siblings.filter(|path| PipeDir { path: path.clone() }.take_abandoned(None).is_some()).collect()
    }
}

/// Named after all that decides what the handlers do with a line, so that no other pipe's handlers get one.
fn default_path(options: &Options) -> Result<PathBuf> {
    let lasting = Some(PathBuf::from("/var/tmp")).filter(|path| path.is_dir() && std::env::var_os("TMPDIR").is_none());
    let base =
        std::path::absolute(lasting.unwrap_or_else(std::env::temp_dir))?.join(format!("ringlog-pipe-{}", geteuid()));
    make_private(&base)?;
    let paths = [std::env::current_dir().unwrap_or_default(), options.fifo.clone().unwrap_or_default()];
    let command = options.command.iter().map(OsString::from).chain(paths.map(OsString::from));
    let mut variables: Vec<_> = std::env::vars_os().collect();
    variables.retain(|(name, _)| {
        name != "_"
            && !TRANSIENT_VARIABLES.split_whitespace().any(|start| name.as_bytes().starts_with(start.as_bytes()))
    });
    variables.sort();
    let environment = variables.into_iter().flat_map(|(name, value)| [name, value]);
    let program = options.command[0].rsplit('/').next().unwrap_or_default();
    let name: String = program.chars().filter(char::is_ascii_alphanumeric).take(12).collect();
    Ok(base.join(format!("{name}-{:08x}-{:08x}", digest(command), digest(environment))))
}

fn digest(words: impl Iterator<Item = OsString>) -> u32 {
    crc32fast::hash(&words.flat_map(|word| [word.as_bytes(), b"\0"].concat()).collect::<Vec<u8>>())
}

/// Someone else may have got there first, in a directory such as /var/tmp.
fn make_private(path: &Path) -> Result<()> {
    let (uid, shown) = (geteuid().as_raw(), path.display());
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.symlink_metadata());
    let metadata =
        made.with_context(|| format!("cannot create {shown} as uid {uid}; name a --state-dir that it can write"))?;
    ensure!(
        metadata.is_dir() && metadata.uid() == uid && metadata.mode() & 0o022 == 0,
        "{shown} is not a directory that uid {uid} alone can write; use `chown -R`, --user or another --state-dir"
    );
    Ok(())
}
