//! The accounts of an image, as `/etc/passwd` and `/etc/group` list them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{MAX_WORKLOAD_ID, WORKLOAD_UID, WORKSPACE};

/// An account of the image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    /// For `USER`.
    pub name: String,
    /// Its ID.
    pub uid: u32,
    /// Its primary group.
    pub gid: u32,
    /// Its other groups.
    pub groups: Vec<u32>,
    /// For `HOME`.
    pub home: String,
}

impl Default for User {
    fn default() -> Self {
        Self {
            name: "sandbox".to_owned(),
            uid: WORKLOAD_UID,
            gid: WORKLOAD_UID,
            groups: Vec::new(),
            home: WORKSPACE.to_owned(),
        }
    }
}

/// Why [`User::look_up`] found no account.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum UnknownUser {
    /// `/etc/passwd` has no such name.
    User(String),
    /// `/etc/group` has no such name.
    Group(String),
    /// An ID is above [`MAX_WORKLOAD_ID`].
    TooHigh(u32),
}

impl fmt::Display for UnknownUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "/etc/passwd has no user {name:?}"),
            Self::Group(name) => write!(f, "/etc/group has no group {name:?}"),
            Self::TooHigh(id) => write!(f, "expected an ID up to {MAX_WORKLOAD_ID}, found {id}"),
        }
    }
}

impl std::error::Error for UnknownUser {}

/// The name, the ID and the later fields of each line that has them.
fn records(file: &str) -> impl Iterator<Item = (&str, u32, Vec<&str>)> {
    file.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, fields.nth(1)?.parse().ok()?, fields.collect()))
    })
}

impl User {
    /// Reads Docker's `USER[:GROUP]`, each a name or an ID. An ID needs no account, and neither does `root`.
    pub fn look_up(spec: &str, passwd: &str, group: &str) -> Result<Self, UnknownUser> {
        let (name, primary) = spec.split_once(':').unwrap_or((spec, ""));
        let number = |name: &str| if name == "root" { Some(0) } else { name.parse().ok() };
        let account = records(passwd).find(|it| it.0 == name || Some(it.1) == number(name));
        let mut user = match account {
            Some((name, uid, rest)) => Self {
                name: name.to_owned(),
                uid,
                gid: rest.first().and_then(|gid| gid.parse().ok()).unwrap_or(0),
                groups: records(group)
                    .filter(|it| it.2.iter().flat_map(|it| it.split(',')).any(|it| it == name))
                    .map(|it| it.1)
                    .collect(),
                home: (*rest.get(2).filter(|it| it.starts_with('/')).unwrap_or(&WORKSPACE)).into(),
            },
            None => Self {
                name: name.to_owned(),
                uid: number(name).ok_or_else(|| UnknownUser::User(name.to_owned()))?,
                gid: 0,
                ..Self::default()
            },
        };
        if !primary.is_empty() {
            let named = records(group).find(|it| it.0 == primary).map(|it| it.1);
            let gid = named.or_else(|| number(primary));
            user.gid = gid.ok_or_else(|| UnknownUser::Group(primary.to_owned()))?;
            user.groups.clear();
        }
        match user.groups.iter().chain([&user.uid, &user.gid]).max() {
            Some(&id) if id > MAX_WORKLOAD_ID => Err(UnknownUser::TooHigh(id)),
            _ => Ok(user),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PASSWD: &str =
        "root:x:0:0:root:/root:/bin/sh\r\n\n# note\nnode:x:1001:1002::/home/node:/bin/sh";
    const GROUP: &str = "root:x:0:\nstaff:x:50:other,node\r\nnode:x:1002:\n";

    #[test]
    fn each_of_dockers_forms_finds_its_ids() {
        for (spec, expected) in [
            ("node", (1001, 1002, vec![50], "/home/node")),
            ("1001", (1001, 1002, vec![50], "/home/node")),
            ("node:staff", (1001, 50, vec![], "/home/node")),
            ("root", (0, 0, vec![], "/root")),
            ("7", (7, 0, vec![], WORKSPACE)),
            ("7:8", (7, 8, vec![], WORKSPACE)),
        ] {
            let user = User::look_up(spec, PASSWD, GROUP).unwrap();
            assert_eq!((user.uid, user.gid, user.groups, &*user.home), expected, "{spec}");
        }
    }

    #[test]
    fn an_unknown_name_and_an_id_outside_the_workloads_are_refused() {
        for (spec, expected) in [
            ("nod", UnknownUser::User("nod".into())),
            ("node:wheel", UnknownUser::Group("wheel".into())),
            ("2000000001", UnknownUser::TooHigh(2_000_000_001)),
            ("1:2000000002", UnknownUser::TooHigh(2_000_000_002)),
        ] {
            assert_eq!(User::look_up(spec, PASSWD, GROUP), Err(expected));
        }
    }

    proptest! {
        #[test]
        fn no_files_give_an_id_outside_the_workloads(
            spec in "(a|0|2000000001)(:(a|0|4294967295))?",
            files in "((a|x|0|2000000002|)[:,\n]){0,16}",
        ) {
            if let Ok(user) = User::look_up(&spec, &files, &files) {
                prop_assert!(user.groups.iter().chain([&user.uid, &user.gid]).all(|id| *id <= MAX_WORKLOAD_ID));
            }
        }
    }
}
