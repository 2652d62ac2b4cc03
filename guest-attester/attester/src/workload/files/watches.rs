//! Watching a folder, with inotify.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use sealroom_proto::v1::{FileChange, FileEvent, WatchFolderRequest};
use tokio::sync::Semaphore;
use tonic::Status;

use super::{Files, MAX_WATCHES, Replies, Sink};

const MAX_FOLDERS: usize = 1024;
/// How soon a watch notices that its caller has left.
const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

struct Watch {
    inotify: OwnedFd,
    root: PathBuf,
    is_recursive: bool,
    /// The watched folders by their watch descriptor, relative to `root`.
    folders: HashMap<i32, PathBuf>,
    sink: Sink<FileEvent>,
}

impl Files {
    pub(in crate::workload) fn watch(
        &self,
        WatchFolderRequest { path, recursive }: WatchFolderRequest,
    ) -> Result<Replies<FileEvent>, Status> {
        let permit = Arc::clone(&self.watch_permits).try_acquire_owned().map_err(|_| {
            Status::failed_precondition(format!(
                "a sandbox has at most {MAX_WATCHES} watches at a time"
            ))
        })?;
        // It must not hold the turn of another call.
        let files = Self { permits: Arc::new(Semaphore::new(1)), ..self.clone() };
        Ok(files.stream(path, move |root, sink| {
            let _permit = permit;
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            Watch { inotify, root, is_recursive: recursive, folders: HashMap::new(), sink }.run()
        }))
    }
}

impl Watch {
    fn run(&mut self) -> io::Result<()> {
        self.add(PathBuf::new(), false)?;
        self.report(FileChange::Watching, Path::new(""))?;
        let source = self.inotify.try_clone()?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&source, &mut buffer);
        while !self.sink.0.is_closed() {
            match events.next() {
                Ok(event) => self.handle(
                    event.wd(),
                    event.events(),
                    OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes()),
                )?,
                Err(Errno::AGAIN) => {
                    _ = poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&POLL_TIMEOUT))
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn handle(&mut self, watch: i32, flags: ReadFlags, name: &OsStr) -> io::Result<()> {
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            return self.report(FileChange::Overflow, Path::new(""));
        }
        if flags.contains(ReadFlags::IGNORED) {
            let was_root =
                self.folders.remove(&watch).is_some_and(|folder| folder.as_os_str().is_empty());
            return if was_root { Err(Errno::NOENT.into()) } else { Ok(()) };
        }
        let Some(path) =
            self.folders.get(&watch).filter(|_| !name.is_empty()).map(|folder| folder.join(name))
        else {
            return Ok(());
        };
        let change = match flags {
            _ if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) => FileChange::Created,
            _ if flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) => FileChange::Removed,
            _ if flags.contains(ReadFlags::MODIFY) => FileChange::Written,
            _ => FileChange::Attributes,
        };
        self.report(change, &path)?;
        match change {
            _ if !(self.is_recursive && flags.contains(ReadFlags::ISDIR)) => {}
            FileChange::Created => self.add(path, true)?,
            FileChange::Removed => {
                for (watch, _) in self.folders.extract_if(|_, folder| folder.starts_with(&path)) {
                    let _ = inotify::remove_watch(&self.inotify, watch);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A new folder's entries were created before it was watched, so they are reported here.
    fn add(&mut self, top: PathBuf, is_new: bool) -> io::Result<()> {
        let wanted = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::MODIFY
            | WatchFlags::ATTRIB
            | WatchFlags::ONLYDIR;
        let mut pending = vec![top];
        while let Some(folder) = pending.pop() {
            let path = self.root.join(&folder);
            match inotify::add_watch(&self.inotify, &path, wanted) {
                // It has gone already, or is closed to the workload.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) if !self.folders.is_empty() => {
                    continue;
                }
                watch => self.folders.insert(watch?, folder.clone()),
            };
            for entry in self
                .is_recursive
                .then(|| fs::read_dir(path))
                .into_iter()
                .flatten()
                .flatten()
                .flatten()
            {
                let inner = folder.join(entry.file_name());
                if is_new {
                    self.report(FileChange::Created, &inner)?;
                }
                pending.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then_some(inner));
                self.check_limit(pending.len())?;
            }
            self.check_limit(0)?;
        }
        Ok(())
    }

    fn check_limit(&self, more: usize) -> io::Result<()> {
        if self.folders.len() + more > MAX_FOLDERS {
            return Err(io::Error::other(format!("a watch covers at most {MAX_FOLDERS} folders")));
        }
        Ok(())
    }

    fn report(&self, change: FileChange, path: &Path) -> io::Result<()> {
        self.sink
            .send(FileEvent { change: change.into(), path: path.to_string_lossy().into_owned() })
    }
}
