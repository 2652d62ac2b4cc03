//! A package mirror on loopback: static files for apt, pip, npm and cargo, and git's smart HTTP.

use std::fs;
use std::path::Path;
use std::process::Command;

use http::Response;
use http::request::Parts;
use serde_json::json;

use crate::{Run, Upstream};

/// Every [`Upstream`] serves its folder of this name as a mirror.
pub(crate) const PATH: &str = "/mirror/";
const PUBLISH: &str = include_str!("mirror.py");

/// A running mirror. It takes pushes too, so only a rule stops one.
pub struct Mirror {
    /// Its server, with its port, its CA and the requests that it has received.
    pub upstream: Upstream,
    base: String,
}

impl Mirror {
    /// Over HTTPS, as `localhost`.
    pub fn https() -> Self {
        let upstream = Upstream::start(Some("localhost"));
        Self { base: format!("https://localhost:{}{PATH}", upstream.port), upstream }
    }

    /// Over plain HTTP.
    pub fn http() -> Self {
        let upstream = Upstream::start(None);
        Self { base: format!("http://127.0.0.1:{}{PATH}", upstream.port), upstream }
    }

    /// Over HTTPS, for a [`crate::NativeProxy`], whose host dials it under any name.
    pub fn named(name: &str) -> Self {
        Self { base: format!("https://{name}{PATH}"), upstream: Upstream::start(Some(name)) }
    }

    /// The URL of its registry of a `kind`: `apt`, `pypi`, `npm`, `cargo` or `git`.
    pub fn url(&self, kind: &str) -> String {
        format!("{}{kind}/", self.base)
    }

    /// The flags of `workload create` that use it for `kinds`.
    pub fn flags(&self, kinds: &[&str]) -> Vec<String> {
        let mirror = |kind: &&str| match *kind {
            "apt" => format!("--package-mirror=apt=[trusted=yes] {} ./", self.url(kind)),
            _ => format!("--package-mirror={kind}={}", self.url(kind)),
        };
        let ca = format!("--upstream-ca={}", self.upstream.root_file());
        kinds.iter().map(mirror).chain([ca]).collect()
    }

    /// Publishes version 1.0.0 of the package `name`, or for git the repository `NAME.git`. Each of `files` has a
    /// relative path and its text, and one that starts with `#!` is executable.
    pub fn publish(&self, kind: &str, name: &str, files: &[(&str, &str)]) {
        let folder = self.upstream.files().join(&PATH[1..]).join(kind);
        let mut python = Command::new("python3");
        python.args(["-c", PUBLISH, kind, name, &self.url(kind)]).arg(folder);
        Run::start(&mut python, json!(files).to_string().as_bytes()).finish().ok();
    }
}

pub(crate) fn answer(root: &Path, head: &Parts, body: &[u8]) -> http::Result<Response<Vec<u8>>> {
    let path = head.uri.path().replace("%2f", "/").replace("%2F", "/");
    if path.contains(".git/") {
        return git(root, &path, head, body);
    }
    let file = root.join(&path[1..]);
    let found = [
        (file.join("index.html"), "text/html"),
        (file.join("index.json"), "application/json"),
        (file, "application/octet-stream"),
    ];
    match found.into_iter().find_map(|(file, kind)| Some((fs::read(file).ok()?, kind))) {
        Some((bytes, kind)) => Response::builder().header("content-type", kind).body(bytes),
        None => Response::builder().status(404).body(Vec::new()),
    }
}

/// Runs `git http-backend` by CGI.
fn git(root: &Path, path: &str, head: &Parts, body: &[u8]) -> http::Result<Response<Vec<u8>>> {
    let header = |name: &str| head.headers.get(name).map_or("", |it| it.to_str().unwrap());
    let mut backend = Command::new("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "anyone"),
        ("PATH_INFO", path),
        ("REQUEST_METHOD", head.method.as_str()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    let output = Run::start(&mut backend, body).finish().stdout;
    let end = memchr::memmem::find(&output, b"\r\n\r\n").unwrap();
    let lines = str::from_utf8(&output[..end]).unwrap().lines();
    let response = lines.filter_map(|line| line.split_once(": ")).fold(
        Response::builder(),
        |response, (name, value)| match name {
            "Status" => response.status(&value[..3]),
            _ => response.header(name, value),
        },
    );
    response.body(output[end + 4..].to_vec())
}
