//! A guest's file system, laid out in a folder of the build machine.
//!
//! Links are followed as the guest would follow them, so none leads out of the folder. What is added
//! belongs to root, with mode 644 or 755, unless it is given other [`Attributes`].

mod attributes;
mod export;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, FileType, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use self::attributes::Records;
pub(crate) use self::attributes::{Attributes, CAPABILITY_RECORD, Capability};
use crate::error::invalid;

/// The text of this module, for the cache key of every tree.
pub(crate) const RECIPE: &str = concat!(
    include_str!("tree.rs"),
    include_str!("tree/attributes.rs"),
    include_str!("tree/export.rs")
);

/// Linux's own limit on the links in one path.
const MAX_LINKS: u32 = 40;
/// The names looked up for one path. Forty long links could hold tens of thousands.
const MAX_LOOKUPS: u32 = 512;

/// The folder. Nothing else may write to it meanwhile. Methods take the guest's paths.
pub(crate) struct Tree {
    folder: PathBuf,
    records: RefCell<Records>,
}

/// What following one path has cost so far.
#[derive(Default)]
struct Effort {
    links: u32,
    lookups: u32,
}

impl Tree {
    pub(crate) fn create(folder: PathBuf) -> io::Result<Self> {
        create_folder(&folder)?;
        Ok(Self::open(folder))
    }

    /// The files in `folder`, without the attributes that [`Self::load`] would bring.
    pub(crate) fn open(folder: PathBuf) -> Self {
        Self { folder, records: RefCell::default() }
    }

    /// Writes the attributes beside the folder, for [`Self::load`].
    pub(crate) fn save(&self) -> io::Result<()> {
        self.records.borrow().save(&self.folder.with_extension("json"))
    }

    pub(crate) fn load(folder: PathBuf) -> io::Result<Self> {
        let records = Records::load(&folder.with_extension("json"))?.into();
        Ok(Self { folder, records })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The absolute path without links that `path` leads to. It need not exist.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let mut reached = PathBuf::from("/");
        self.follow(&mut reached, path.as_ref(), &mut Effort::default())?;
        Ok(reached)
    }

    /// Where the build machine finds what `path` leads to.
    pub(crate) fn locate(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        Ok(self.on_host(&self.resolve(path)?))
    }

    /// Where the build machine finds `path` itself. It may be a link, which the caller must not follow.
    pub(crate) fn locate_unfollowed(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        Ok(self.on_host(&self.resolve_parent(path.as_ref())?))
    }

    /// Sets the owner and the whole mode of `path` itself, and so of its hard links.
    pub(crate) fn set_owner_and_mode(
        &self,
        path: impl AsRef<Path>,
        uid: u32,
        gid: u32,
        mode: u32,
    ) -> io::Result<()> {
        let capability = self.attributes(&path)?.capability;
        let attributes = Attributes::new(uid.into(), gid.into(), mode)?;
        self.set_attributes(path, Attributes { capability, ..attributes })
    }

    /// Those of `path` itself, which must exist.
    pub(crate) fn attributes(&self, path: impl AsRef<Path>) -> io::Result<Attributes> {
        let path = self.resolve_parent(path.as_ref())?;
        let plain = Attributes::plain(&self.on_host(&path).symlink_metadata()?);
        Ok(self.records.borrow().get(&path).map_or(plain, |(_, recorded)| recorded))
    }

    pub(crate) fn set_attributes(
        &self,
        path: impl AsRef<Path>,
        mut attributes: Attributes,
    ) -> io::Result<()> {
        let path = self.resolve_parent(path.as_ref())?;
        let found = self.on_host(&path).symlink_metadata()?;
        let plain = Attributes::plain(&found);
        if found.is_symlink() {
            attributes.mode = plain.mode;
        }
        attributes.capability = attributes.capability.filter(|_| found.is_file());
        let mut records = self.records.borrow_mut();
        if attributes != plain || records.get(&path).is_some() {
            records.set(&path, attributes);
        }
        Ok(())
    }

    /// Whether the absolute `path` is a folder that is reached without a link or a `..`.
    pub(crate) fn is_plain_folder(&self, path: impl AsRef<Path>) -> io::Result<bool> {
        let mut host_path = self.folder.clone();
        for name in path.as_ref().iter().skip(1) {
            host_path.push(name);
            if name == ".."
                || !unless_absent(host_path.symlink_metadata())?.is_some_and(|it| it.is_dir())
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Removes the file, link or whole folder at `path`, if there is one.
    pub(crate) fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = self.resolve_parent(path.as_ref())?;
        self.records.borrow_mut().forget(&path);
        let host_path = self.on_host(&path);
        match unless_absent(host_path.symlink_metadata())? {
            Some(found) if found.is_dir() => fs::remove_dir_all(host_path),
            Some(_) => fs::remove_file(host_path),
            None => Ok(()),
        }
    }

    pub(crate) fn add_folder(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let mut folder = self.folder.clone();
        for name in self.resolve(path)?.iter().skip(1) {
            folder.push(name);
            if !folder.is_dir() {
                create_folder(&folder)?;
            }
        }
        Ok(folder)
    }

    pub(crate) fn add_file(
        &self,
        path: impl AsRef<Path>,
        mut content: impl Read,
        executable: bool,
    ) -> io::Result<()> {
        let mut file = File::create_new(self.vacate(path.as_ref())?)?;
        io::copy(&mut content, &mut file)?;
        file.set_permissions(Permissions::from_mode(if executable { 0o755 } else { 0o644 }))
    }

    pub(crate) fn add_link(
        &self,
        path: impl AsRef<Path>,
        target: impl AsRef<Path>,
    ) -> io::Result<()> {
        symlink(target, self.vacate(path.as_ref())?)
    }

    /// Makes `path` another name of the file or link at `original`.
    pub(crate) fn add_hard_link(&self, path: &Path, original: &Path) -> io::Result<()> {
        let (path, original) = (self.resolve_parent(path)?, self.resolve_parent(original)?);
        let attributes = self.attributes(&original)?;
        if self.on_host(&original).symlink_metadata()?.is_dir() {
            return Err(invalid("expected a hard link to a file, found one to a folder"));
        }
        if path != original {
            fs::hard_link(self.on_host(&original), self.vacate(&path)?)?;
            let mut records = self.records.borrow_mut();
            let inode = records.set(&original, attributes);
            records.link(path, inode);
        }
        Ok(())
    }

    /// Adds the members of a tar archive whose absolute paths are `wanted`, with their owners and modes.
    pub(crate) fn add_archive(
        &self,
        archive: impl Read,
        wanted: impl Fn(&Path) -> bool,
    ) -> io::Result<()> {
        for member in tar::Archive::new(archive).entries()? {
            let member = member?;
            let path: PathBuf = Path::new("/").join(member.path()?).components().collect();
            if wanted(&path) {
                self.add_member(&path, member).map_err(|cause| {
                    io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
                })?;
            }
        }
        Ok(())
    }

    /// Adds all of `other`.
    pub(crate) fn add_tree(&self, other: &Self) -> io::Result<()> {
        let mut first_names = BTreeMap::new();
        for (path, kind) in other.list("/")? {
            let original = other.on_host(&path);
            let record = other.records.borrow().get(&path);
            let first = record.map(|it| &*first_names.entry(it.0).or_insert_with(|| path.clone()));
            match first.filter(|&first| *first != path) {
                Some(first) => self.add_hard_link(&path, first)?,
                None if kind.is_dir() => drop(self.add_folder(&path)?),
                None if kind.is_symlink() => self.add_link(&path, fs::read_link(original)?)?,
                None => self.add_copy(&path, &original)?,
            }
            if let Some((_, attributes)) = record {
                self.set_attributes(&path, attributes)?;
            }
        }
        Ok(())
    }

    /// Everything beneath `folder`, in order of path. Nothing, if there is no such folder.
    pub(crate) fn list(&self, folder: impl AsRef<Path>) -> io::Result<Vec<(PathBuf, FileType)>> {
        let mut found = Vec::new();
        let mut pending = vec![self.resolve(folder)?];
        while let Some(folder) = pending.pop() {
            let entries = unless_absent(fs::read_dir(self.on_host(&folder)))?;
            for entry in entries.into_iter().flatten() {
                let entry = entry?;
                let path = folder.join(entry.file_name());
                let kind = entry.file_type()?;
                if kind.is_dir() {
                    pending.push(path.clone());
                }
                found.push((path, kind));
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(found)
    }

    /// Removes the file or link at `path`, if there is one, and returns its path on the build
    /// machine.
    pub(crate) fn vacate(&self, path: &Path) -> io::Result<PathBuf> {
        let (parent, name) = split(path)?;
        let host_path = self.add_folder(parent)?.join(name);
        if unless_absent(fs::remove_file(&host_path))?.is_some() {
            self.records.borrow_mut().forget(&self.resolve_parent(path)?);
        }
        Ok(host_path)
    }

    fn add_member(&self, path: &Path, member: tar::Entry<'_, impl Read>) -> io::Result<()> {
        let header = member.header();
        let target = || member.link_name()?.ok_or_else(|| invalid("a link without a target"));
        let attributes = Attributes::new(header.uid()?, header.gid()?, header.mode()?)?;
        match header.entry_type() {
            EntryType::Directory => {
                let plain = Attributes::plain(&self.add_folder(path)?.metadata()?);
                // Many packages list a folder, and only the one that it belongs to has its real mode.
                let folder = self.resolve(path)?;
                let is_special = attributes != plain && folder.parent().is_some();
                return if is_special { self.set_attributes(folder, attributes) } else { Ok(()) };
            }
            EntryType::Link => return self.add_hard_link(path, &self.resolve(target()?)?),
            EntryType::Symlink => self.add_link(path, target()?),
            EntryType::Regular => self.add_file(path, member, is_executable(attributes.mode)),
            other => Err(invalid(format!("expected a file, folder or link, found {other:?}"))),
        }?;
        self.set_attributes(path, attributes)
    }

    /// As [`Self::resolve`], but a link at the end is not followed.
    fn resolve_parent(&self, path: &Path) -> io::Result<PathBuf> {
        let (parent, name) = split(path)?;
        Ok(self.resolve(parent)?.join(name))
    }

    fn add_copy(&self, path: &Path, original: &Path) -> io::Result<()> {
        let original = File::open(original)?;
        let executable = is_executable(original.metadata()?.permissions().mode());
        self.add_file(path, original, executable)
    }

    fn follow(&self, reached: &mut PathBuf, path: &Path, effort: &mut Effort) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir | Component::Prefix(_) => *reached = PathBuf::from("/"),
                Component::CurDir => {}
                Component::ParentDir => drop(reached.pop()),
                Component::Normal(name) => {
                    effort.lookups += 1;
                    if effort.lookups > MAX_LOOKUPS {
                        return Err(invalid(format!("more than {MAX_LOOKUPS} names to follow")));
                    }
                    reached.push(name);
                    let host_path = self.on_host(reached);
                    if unless_absent(host_path.symlink_metadata())?
                        .is_some_and(|it| it.is_symlink())
                    {
                        effort.links += 1;
                        if effort.links > MAX_LINKS {
                            return Err(invalid(format!("more than {MAX_LINKS} links in a path")));
                        }
                        reached.pop();
                        self.follow(reached, &fs::read_link(host_path)?, effort)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// `path` must hold no `..`, and no link but at its end.
    fn on_host(&self, path: &Path) -> PathBuf {
        self.folder.join(path.strip_prefix("/").unwrap_or(path))
    }
}

pub(crate) fn split(path: &Path) -> io::Result<(&Path, OsString)> {
    path.parent()
        .zip(path.file_name().map(ToOwned::to_owned))
        .ok_or_else(|| invalid("expected a path that ends in a name"))
}

/// Tells "no such file" from every other failure.
pub(crate) fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn is_executable(mode: u32) -> bool {
    mode & 0o111 != 0
}

fn create_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

#[cfg(test)]
mod tests;
