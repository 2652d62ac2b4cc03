//! A PostgreSQL server of Debian's, on loopback.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Run, eventually, signal};

const NOBODY: u32 = 65534;

/// A running server. Dropping it stops it.
pub struct Postgres {
    folder: TempDir,
    port: u16,
    server: Child,
}

/// One of PostgreSQL's programs, run as `nobody` under root because they refuse to run as root.
fn program(name: &str, folder: &TempDir) -> Command {
    let versions =
        std::fs::read_dir("/usr/lib/postgresql").unwrap().map(|entry| entry.unwrap().path());
    let path: Option<PathBuf> =
        versions.map(|version| version.join("bin").join(name)).filter(|path| path.exists()).max();
    let mut command = Command::new(path.unwrap());
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).env("PGDATA", folder.path().join("data")).env("LC_ALL", "C");
    command
}

/// `None` if the port was taken.
fn serve(folder: &TempDir, port: u16) -> Option<Child> {
    let mut server = program("postgres", folder);
    server.args(["-h", "127.0.0.1", "-k", "", "-c", "fsync=off", "-p", &port.to_string()]);
    let mut server = server.stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let is_up = eventually("PostgreSQL starts", || {
        let state =
            std::fs::read_to_string(folder.path().join("data/postmaster.pid")).unwrap_or_default();
        server.try_wait().unwrap().map(|_| false).or(state.contains("ready").then_some(true))
    });
    is_up.then_some(server)
}

impl Postgres {
    /// Starts an empty server that trusts every connection.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Run::start(
            program("initdb", &folder).args([
                "--no-sync",
                "-A",
                "trust",
                "-U",
                "sealroom",
                "-E",
                "UTF8",
            ]),
            b"",
        )
        .finish()
        .ok();
        let (port, server) = eventually("PostgreSQL finds a port", || {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            serve(&folder, port).map(|server| (port, server))
        });
        Self { folder, port, server }
    }

    /// Its connection string.
    pub fn connection(&self) -> String {
        format!("host=127.0.0.1 port={} user=sealroom dbname=postgres", self.port)
    }

    /// Its data folder.
    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Stops it without a checkpoint, runs `meanwhile`, and starts it again.
    pub fn crash(&mut self, meanwhile: impl FnOnce()) {
        self.stop();
        meanwhile();
        self.server = eventually("PostgreSQL starts again", || serve(&self.folder, self.port));
    }

    fn stop(&mut self) {
        if self.server.try_wait().unwrap().is_none() {
            signal(self.server.id(), Signal::QUIT);
            self.server.wait().unwrap();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
