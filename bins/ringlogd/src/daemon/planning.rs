//! From a config to a plan: at the start, at each reload, when something that was missing has appeared, and when
//! the machine's accounts have changed.

use std::cell::RefCell;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::Result;
use ringlog_config::plan::Plan;
use ringlog_config::{Opener, Overrides, Translation};

use super::Read;
use ringlog_sys::safe_path::open_if_only_root_writes;

const RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// For `--check`, which fails for whatever is missing. It starts nothing, so it only warns of who can write a file.
pub fn check(read: &Read, overrides: &Overrides) -> Result<Plan> {
    let refusals = Rc::new(RefCell::new(Vec::new()));
    let noted = refusals.clone();
    let opener = Opener::new(move |path| {
        open_guarded(path).or_else(|refusal| {
            Opener::open_any(path).inspect(|_| noted.borrow_mut().push(format!("{}: {refusal}", path.display())))
        })
    });
    let mut plan = read(&opener)?.plan(overrides)?;
    ringlog_output::check_build(&plan)?;
    plan.warnings.extend(refusals.take().into_iter().chain(plan.missing_programs()));
    Ok(ringlog_net::tls::with_warnings(plan))
}

/// Whoever can change root's config can run a program as root.
fn open_guarded(path: &std::path::Path) -> io::Result<std::fs::File> {
    if !nix::unistd::geteuid().is_root() {
        return Opener::open_any(path);
    }
    open_if_only_root_writes(path).map_err(|error| match error.raw_os_error() {
        Some(_) => error,
        None => io::Error::other(format!("root will not run with it: {error}")),
    })
}

pub struct Planner {
    read: Read,
    overrides: Overrides,
    in_force: Option<Draft>,
    /// Made since the last tick. The supervisor may have refused any of them.
    offered: Vec<(Plan, Draft)>,
    retry_at: Instant,
}

/// A config as it was read, so that a retry takes up no edit that nobody has asked to load.
struct Draft {
    config: Rc<Translation>,
    missing: Vec<String>,
    accounts: Accounts,
}

/// When the files of users and of groups last changed. A directory service is not asked, since it can be slow or down.
type Accounts = [Option<(u64, i64, i64)>; 2];

fn accounts() -> Accounts {
    ["/etc/passwd", "/etc/group"]
        .map(|path| fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec())))
}

impl Planner {
    pub fn new(read: Read, overrides: Overrides) -> Self {
        Planner { read, overrides, in_force: None, offered: Vec::new(), retry_at: Instant::now() + RETRY_INTERVAL }
    }

    /// Reads the config. The plan warns of what it has to do without.
    pub fn plan(&mut self) -> Result<Plan> {
        let config = (self.read)(&Opener::new(open_guarded))?;
        self.offer(Rc::new(config))
    }

    fn offer(&mut self, config: Rc<Translation>) -> Result<Plan> {
        let accounts = accounts();
        let (plan, missing) = config.plan_without_missing(&self.overrides)?;
        ringlog_output::check_build(&plan)?;
        self.offered.push((
            plan.clone(),
            Draft { config, missing: missing.iter().map(ToString::to_string).collect(), accounts },
        ));
        Ok(plan)
    }

    /// Called on each tick. A plan to replace `current`, once something that it lacks has appeared, or an account has changed.
    pub fn complete(&mut self, current: &Plan) -> Option<Plan> {
        let adopted = self.offered.drain(..).rfind(|(plan, _)| plan == current);
        self.in_force = adopted.map(|(_, draft)| draft).or(self.in_force.take());
        let draft = self.in_force.as_ref().filter(|_| self.retry_at <= Instant::now())?;
        self.retry_at = Instant::now() + RETRY_INTERVAL;
        let accounts_differ = draft.accounts != accounts();
        if draft.missing.is_empty() && !accounts_differ {
            return None;
        }
        let (config, was_missing) = (draft.config.clone(), draft.missing.clone());
        // A refusal leaves the plan that works in force, and the next reload reports it.
        let plan = self.offer(config).ok();
        let still_missing: std::collections::HashSet<&String> = self.offered.last()?.1.missing.iter().collect();
        plan.filter(|plan| {
            accounts_differ && plan != current || was_missing.iter().any(|old| !still_missing.contains(old))
        })
    }
}
