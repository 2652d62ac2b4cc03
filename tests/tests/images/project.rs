//! A copy of the default manifest and its lock, with a mirror that has nothing.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use sealroom_image_build::Cache;
use sealroom_tests::{Outcome, Run, built, repository};
use tempfile::TempDir;

#[derive(Default)]
pub(crate) struct Server {
    pub(crate) files: BTreeMap<String, Vec<u8>>,
    pub(crate) requests: Vec<String>,
}

pub(crate) struct Project {
    folder: TempDir,
    pub(crate) url: String,
    pub(crate) server: Arc<Mutex<Server>>,
}

impl Project {
    pub(crate) fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("sealroom test,").tempdir().unwrap();
        for extension in ["toml", "lock"] {
            let original = repository(&format!("igvm/images/default.{extension}"));
            fs::copy(original, folder.path().join(format!("app.{extension}"))).unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Arc::<Mutex<Server>>::default();
        let shared = Arc::clone(&server);
        std::thread::spawn(move || serve(&listener, &shared));
        Self { folder, url, server }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn edit(&self, name: &str, change: impl FnOnce(String) -> String) {
        fs::write(self.path(name), change(self.read(name))).unwrap();
    }

    /// `program`, in the project's folder and cut off from every real server.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.path("")).env("SEALROOM_MIRROR", &self.url);
        command.env_remove("SEALROOM_SNAPSHOT").env("no_proxy", "127.0.0.1");
        command.env("PIP_NO_INDEX", "1").env(
            "PIP_FIND_LINKS",
            self.path("wheels")
                .into_os_string()
                .into_string()
                .map(|path| format!("file://{}", path.replace(' ', "%20")))
                .unwrap(),
        );
        command
    }

    /// `sealroom image`, with these arguments. Builds and locks can take minutes.
    pub(crate) fn start(&self, words: &str) -> Run {
        Run::start(self.command(built("sealroom")).arg("image").args(words.split(' ')), b"").slow()
    }

    pub(crate) fn image(&self, words: &str) -> Outcome {
        self.start(words).finish()
    }
}

/// The packages that `make build` downloaded.
pub(crate) fn downloaded_packages() -> PathBuf {
    Cache::from_environment().unwrap().folder().join("v1/packages")
}

fn serve(listener: &TcpListener, server: &Mutex<Server>) {
    for mut stream in listener.incoming().flatten() {
        let head = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
        let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
        let mut server = server.lock().unwrap();
        server.requests.push(path.to_owned());
        let (status, body) = match server.files.get(path) {
            Some(body) => ("200 OK", body.as_slice()),
            None => ("404 Not Found", &[][..]),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        );
        drop(stream.write_all(&[head.as_bytes(), body].concat()));
    }
}
