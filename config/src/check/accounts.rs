//! Users and groups: whom processes run as, and who owns what the daemon creates.

use crate::error::{At, Error};
use crate::machine::Machine;
use crate::plan::{Account, Ownership};
use crate::written::{Id, Mode};

const DAEMON_USER: &str = "ringlogd";
pub struct Accounts<'a>(pub &'a dyn Machine);

impl Accounts<'_> {
    /// Whom children run as.
    pub fn of_children(&self, user: &Option<Id>, warnings: &mut Vec<String>) -> Result<Option<Account>, Error> {
        if user.is_some() || !self.0.is_root() {
            return self.run_as(user);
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
    pub fn of_handlers(&self, user: &Option<Id>, children: Option<&Account>) -> Result<Option<Account>, Error> {
        let (None, Some(children)) = (user, children) else { return self.run_as(user) };
        let mut candidates = [Some(self.nobody()), self.unprivileged("daemon")].into_iter().flatten();
        Ok(Some(candidates.find(|account| account.uid != children.uid).unwrap_or_else(|| children.clone())))
    }

    /// The account that a `user` key names. Only root can become another user.
    pub fn run_as(&self, user: &Option<Id>) -> Result<Option<Account>, Error> {
        let Some(user) = user.as_ref().filter(|_| self.0.is_root()) else { return Ok(None) };
        let account = match (self.0.account(user), user) {
            (Some(account), _) => account,
            (None, Id::Number(_)) => {
                let uid = self.uid(user).at(&["user"])?;
                Account { name: uid.to_string(), uid, gid: uid }
            }
            (None, Id::Name(_)) => return Err(no_such("user", user).at(&["user"])),
        };
        if account.uid == 0 || account.gid == 0 {
            let error = Error::new(format!("the user {user} is root, or has root's group"));
            return Err(error.hint("only the supervisor keeps privileges; name an unprivileged account").at(&["user"]));
        }
        Ok(Some(account))
    }

    pub fn uid(&self, user: &Id) -> Result<u32, Error> {
        number(user, |_| self.0.account(user).map(|account| account.uid)).ok_or_else(|| no_such("user", user))
    }

    pub fn gid(&self, group: &Id) -> Result<u32, Error> {
        number(group, |name| self.0.gid(name)).ok_or_else(|| no_such("group", group))
    }

    pub fn ownership(&self, owner: &Option<Id>, group: &Option<Id>, mode: Mode) -> Result<Ownership, Error> {
        if mode.0 > 0o777 {
            let error = Error::new(format!("the mode {mode} has setuid, setgid or sticky bits"));
            return Err(error.hint("use 0o000 to 0o777").at(&["mode"]));
        }
        Ok(Ownership {
            uid: owner.as_ref().map(|owner| self.uid(owner)).transpose().at(&["owner"])?,
            gid: group.as_ref().map(|group| self.gid(group)).transpose().at(&["group"])?,
            mode: mode.0,
        })
    }

    fn unprivileged(&self, name: &str) -> Option<Account> {
        self.0.account(&name.into()).filter(|account| account.uid != 0 && account.gid != 0)
    }

    fn nobody(&self) -> Account {
        self.unprivileged("nobody").unwrap_or_else(|| Account {
            name: "nobody".into(),
            uid: Account::NOBODY,
            gid: Account::NOBODY,
        })
    }
}

fn number(id: &Id, look_up: impl FnOnce(&str) -> Option<u32>) -> Option<u32> {
    match id {
        Id::Name(name) => look_up(name),
        // To `setresuid` and `chown`, -1 means "leave it as it is".
        Id::Number(number) => Some(*number).filter(|&number| number != u32::MAX),
    }
}

fn no_such(kind: &str, id: &Id) -> Error {
    Error::new(format!("there is no {kind} {id} on this machine")).hint(format!("create the {kind}, or give a number"))
}
