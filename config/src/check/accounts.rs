//! Users and groups: whom processes run as, and who owns what the daemon creates.
//!
//! An unknown name is recorded as [`Missing`], and what it would have been granted goes to nobody.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;

use ringlog_plan::{Account, Ownership};

use super::Missing;
use crate::error::{At, Error, Result};
use crate::machine::Machine;
use crate::written::{Id, Mode};

const DAEMON_USER: &str = "ringlogd";
/// Distributions give these numbers to no account.
const STAND_IN_IDS: Range<u32> = 65_000..65_534;
const SETGID: u32 = 0o2000;

pub struct Accounts<'a> {
    pub machine: &'a dyn Machine,
    missing: RefCell<Vec<Missing>>,
    /// The name that each stand-in is for.
    stand_ins: RefCell<HashMap<u32, String>>,
    has_ignored_user: Cell<bool>,
}

impl<'a> Accounts<'a> {
    pub fn new(machine: &'a dyn Machine) -> Self {
        Accounts {
            machine,
            missing: RefCell::default(),
            stand_ins: RefCell::default(),
            has_ignored_user: Cell::new(false),
        }
    }

    /// Says so if processes will not get the users that they otherwise would.
    pub fn warning(&self) -> Option<String> {
        let stays_root = "children and handlers keep uid 0, with no capabilities, because the daemon may not change its \
                          uid; start it as another user, or with the capabilities that docs/containers.md lists";
        let ignored =
            "`user` is ignored unless the daemon is started as root, so every process has the daemon's own uid";
        self.machine
            .must_stay_root()
            .then_some(stays_root)
            .or(self.has_ignored_user.get().then_some(ignored))
            .map(Into::into)
    }

    /// What has been found missing since the last call, which was all under these keys.
    pub fn take_missing(&self, keys: &[&str]) -> Vec<Missing> {
        self.missing.take().into_iter().map(|missing| Missing { error: missing.error.at(keys), ..missing }).collect()
    }

    /// Whom children run as.
    pub fn of_children(&self, user: &Option<Id>, warnings: &mut Vec<String>) -> Result<Option<Account>> {
        if user.is_some() || !self.machine.is_root() || self.machine.must_stay_root() {
            return self.run_as(user, &["user"], "children run as a uid that no account has");
        }
        Ok(self.unprivileged(DAEMON_USER).or_else(|| {
            warnings.push(format!(
                "there is no account {DAEMON_USER:?}, so children run as nobody, which other programs may share; \
                 create it with `useradd --system {DAEMON_USER}`, or set `user`"
            ));
            Some(self.nobody())
        }))
    }

    /// Whom handlers run as: by default someone who cannot signal the children.
    pub fn of_handlers(&self, user: &Option<Id>, children: Option<&Account>) -> Result<Option<Account>> {
        let (None, Some(children)) = (user, children) else {
            return self.run_as(user, &["user"], "its handlers are not started, and its lines wait");
        };
        let mut candidates = [Some(self.nobody()), self.unprivileged("daemon")].into_iter().flatten();
        Ok(Some(candidates.find(|account| account.uid != children.uid).unwrap_or_else(|| children.clone())))
    }

    /// Whom the pool at `keys` runs as, if not as the other children.
    pub fn of_pool(&self, user: &Option<Id>, keys: &[&str]) -> Result<Option<Account>> {
        self.run_as(user, &[keys, &["user"]].concat(), "it runs as a uid that no account has")
    }

    /// The account that a `user` key names. Only root can become another user.
    fn run_as(&self, user: &Option<Id>, keys: &[&str], consequence: &'static str) -> Result<Option<Account>> {
        let Some(user) = user else { return Ok(None) };
        if !self.machine.is_root() {
            self.has_ignored_user.set(true);
            return Ok(None);
        }
        if self.machine.must_stay_root() {
            let error = Error::new(format!("the daemon may not change its uid, so nothing can run as {user}"));
            let hint = "start it as that user, or with the capabilities that docs/containers.md lists";
            return Err(error.hint(hint).at(&["user"]));
        }
        let account = match (self.machine.account(user), user) {
            (Some(account), _) => account,
            (None, Id::Number(_)) => {
                let uid = self.uid(user).at(&["user"])?;
                Account { name: uid.to_string(), uid, gid: uid }
            }
            (None, Id::Name(name)) => {
                self.add_missing(no_such("user", user).at(keys), consequence);
                self.stand_in(name).ok_or_else(|| no_such("user", user).at(&["user"]))?
            }
        };
        if account.uid == 0 || account.gid == 0 {
            let error = Error::new(format!("the user {user} is root, or has root's group"));
            return Err(error.hint("only the supervisor keeps privileges; name an unprivileged account").at(&["user"]));
        }
        Ok(Some(account))
    }

    pub fn uid(&self, user: &Id) -> Result<u32> {
        number(user, |_| self.machine.account(user).map(|account| account.uid)).ok_or_else(|| no_such("user", user))
    }

    /// Those of `users` that exist.
    pub fn readers(&self, users: &[Id]) -> Result<Vec<u32>> {
        let find = |user| self.unless_missing(user, self.uid(user), "readable_by", "that user cannot read the file");
        users.iter().filter_map(|user| find(user).transpose()).collect()
    }

    pub fn ownership(&self, owner: &Option<Id>, group: &Option<Id>, mode: Mode) -> Result<Ownership> {
        if mode.0 > 0o777 {
            let error = Error::new(format!("the mode {mode} has setuid, setgid or sticky bits"));
            return Err(error.hint("use 0o000 to 0o777").at(&["mode"]));
        }
        self.access(("owner", owner), ("group", group), mode.0)
    }

    /// The owner and the group each come with their key.
    pub fn access(&self, owner: (&str, &Option<Id>), group: (&str, &Option<Id>), mode: u32) -> Result<Ownership> {
        let mut ownership = Ownership { uid: None, gid: None, mode };
        if let (key, Some(user)) = owner {
            ownership.uid = self.unless_missing(user, self.uid(user), key, "the daemon's own user is the owner")?;
        }
        if let (key, Some(group)) = group {
            let gid = number(group, |name| self.machine.gid(name)).ok_or_else(|| no_such("group", group));
            ownership.gid = self.unless_missing(group, gid, key, "no group has more rights than other users")?;
            if ownership.gid.is_none() {
                // Another group gets its bits, and its members count as others. Neither may gain by that.
                let common = mode & mode >> 3 & 0o7;
                ownership.mode = mode & !(0o77 | SETGID) | common << 3 | common;
            }
        }
        Ok(ownership)
    }

    /// A number that cannot be used is wrong on every machine, so only a name can be missing.
    fn unless_missing(&self, id: &Id, found: Result<u32>, key: &str, consequence: &'static str) -> Result<Option<u32>> {
        match (found.at(&[key]), id) {
            (Err(error), Id::Name(_)) => {
                self.add_missing(error, consequence);
                Ok(None)
            }
            (found, _) => found.map(Some),
        }
    }

    fn add_missing(&self, error: Error, consequence: &'static str) {
        self.missing.borrow_mut().push(Missing { error, consequence });
    }

    /// A uid that owns nothing and that no other pool shares. It depends on the name, so a reload keeps it.
    fn stand_in(&self, name: &str) -> Option<Account> {
        let stand_ins = &mut self.stand_ins.borrow_mut();
        let first = crc32fast::hash(name.as_bytes()) as usize % STAND_IN_IDS.len();
        let mut ids = STAND_IN_IDS.cycle().skip(first).take(STAND_IN_IDS.len());
        let uid = ids.find(|id| stand_ins.get(id).map_or_else(|| !self.machine.has_id(*id), |taken| taken == name))?;
        stand_ins.insert(uid, name.to_owned());
        Some(Account { name: format!("{}{name}", Account::STAND_IN_PREFIX), uid, gid: uid })
    }

    fn unprivileged(&self, name: &str) -> Option<Account> {
        self.machine.account(&name.into()).filter(|account| account.uid != 0 && account.gid != 0)
    }

    fn nobody(&self) -> Account {
        let unlisted = Account { name: "nobody".into(), uid: Account::NOBODY, gid: Account::NOBODY };
        self.unprivileged("nobody").unwrap_or(unlisted)
    }
}

fn number(id: &Id, look_up: impl FnOnce(&str) -> Option<u32>) -> Option<u32> {
    match id {
        Id::Name(name) => look_up(name),
        // To `setresuid` and `chown`, -1 means "leave it as it is".
        Id::Number(number) => Some(*number).filter(|&number| number != u32::MAX),
    }
}

pub(super) fn no_such(kind: &str, id: &Id) -> Error {
    Error::new(format!("there is no {kind} {id} on this machine")).hint(format!("create the {kind}, or give a number"))
}
