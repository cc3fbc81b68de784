//! The Unix user that a worker runs as.

use std::ffi::CString;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;

use nix::unistd::{User, getgrouplist};
use rustix::process::{Gid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
    pub home: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum RunAs {
    /// The agent's own user, whoever submitted the job.
    Agent,
    User(Account),
    /// It fails with this, as it would on any node that is set up alike.
    Nobody(String),
}

/// An account's ids, ready for use where nothing may be allocated.
pub struct Ids(Uid, Gid, Vec<Gid>);

impl RunAs {
    /// Fails only if the node's directory of users cannot be asked, which may pass.
    pub fn look_up(name: &str, may_be_root: bool) -> io::Result<Self> {
        let Some((user, spelled)) = User::from_name(name)?.zip(CString::new(name).ok()) else {
            return Ok(Self::Nobody(format!(
                "this node has no user {name:?}; add it, or use a token with another --unix-user"
            )));
        };
        if user.uid.is_root() && !may_be_root {
            return Ok(Self::Nobody(format!(
                "user {name} is root on this node, and the job's token was not made with --allow-root"
            )));
        }
        let groups = getgrouplist(&spelled, user.gid)?.into_iter().map(|group| group.as_raw()).collect();
        Ok(Self::User(Account {
            name: user.name,
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            groups,
            home: user.dir,
        }))
    }

    pub fn account(&self) -> Option<&Account> {
        if let Self::User(account) = self { Some(account) } else { None }
    }

    /// The user's id, and its groups with its own first.
    pub fn numbers(&self) -> (u32, Vec<u32>) {
        let own = (geteuid().as_raw(), vec![getegid().as_raw()]);
        self.account().map_or(own, |account| (account.uid, [&[account.gid], &account.groups[..]].concat()))
    }

    pub fn ids(&self) -> Option<Ids> {
        let Account { uid, gid, groups, .. } = self.account()?;
        Some(Ids(Uid::from_raw(*uid), Gid::from_raw(*gid), groups.iter().copied().map(Gid::from_raw).collect()))
    }

    /// Does `work` with the user's rights alone. Whatever touches a path that a job has named must go through here, or
    /// the job could have root read or make it.
    pub fn on_behalf<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let Some(Ids(uid, gid, groups)) = self.ids() else { return Ok(work()) };
        let Ids(own_uid, own_gid, own_groups) = Ids(geteuid(), getegid(), getgroups()?);
        // Linux keeps ids by thread. The real one stays root's, so that the user cannot signal this process meanwhile.
        let done = set_thread_groups(&groups)
            .and_then(|()| set_thread_res_gid(None, gid, None))
            .and_then(|()| set_thread_res_uid(None, uid, None))
            .map(|()| catch_unwind(AssertUnwindSafe(work)));
        set_thread_res_uid(None, own_uid, None)?;
        set_thread_res_gid(None, own_gid, None)?;
        set_thread_groups(&own_groups)?;
        Ok(done?.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl Ids {
    /// For good, between fork and exec.
    pub fn assume(&self) -> io::Result<()> {
        let Self(uid, gid, groups) = self;
        set_thread_groups(groups)?;
        set_thread_res_gid(*gid, *gid, *gid)?;
        Ok(set_thread_res_uid(*uid, *uid, *uid)?)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_the_work_has_the_users_rights_and_only_on_its_own_thread() {
        if !geteuid().is_root() {
            return io::stderr().write_all(b"skipped acting for a user: it needs root\n").unwrap();
        }
        let ids = || (geteuid().as_raw(), getegid().as_raw(), getgroups().unwrap());
        let account = Account { name: "u".to_owned(), uid: 4001, gid: 4002, groups: vec![4003], home: "/".into() };
        let (before, (ask, asked)) = (ids(), std::sync::mpsc::channel());
        let other = std::thread::spawn(move || asked.recv().map(|()| ids()).unwrap());
        let work = || (ids(), ask.send(()).map(|()| other.join().unwrap()).unwrap());
        let (during, elsewhere) = RunAs::User(account).on_behalf(work).unwrap();
        assert_eq!(during, (4001, 4002, vec![Gid::from_raw(4003)]));
        assert_eq!([elsewhere, ids()], [before.clone(), before]);
    }
}
