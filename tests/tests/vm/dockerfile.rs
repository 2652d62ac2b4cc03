//! Images that buildah makes and a registry on loopback serves, and the shipped images by name.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use sealroom_tests::{Outcome, Run, Stack, Upstream, eventually};

/// Taken from this machine with their libraries. No CA bundle comes with them.
const PROGRAMS: [&str; 11] = [
    "/bin/cat",
    "/bin/chmod",
    "/bin/chown",
    "/bin/dash",
    "/bin/ln",
    "/bin/mkdir",
    "/sbin/getcap",
    "/sbin/setcap",
    "/usr/bin/curl",
    "/usr/bin/id",
    "/usr/bin/stat",
];

const BASE: &str = r#"
FROM scratch
COPY root /
ENV GREETING=hello
CMD ["sh", "-c", "echo $(id -u) $PWD >/tmp/entered"]
"#;

/// The two capabilities make the byte 0x0a.
const APP: &str = r#"
ARG TAG=1
FROM REGISTRY/base:${TAG}
RUN mkdir -p /etc /app /home/app \
 && echo app:x:1234:2345::/home/app:/bin/sh >/etc/passwd \
 && printf 'app:x:2345:\nextra:x:77:app\n' >/etc/group \
 && echo private >/app/private && chmod 600 /app/private \
 && echo own >/app/own && chown 1234:77 /app/own && chmod 2640 /app/own && ln /app/own /app/twin \
 && cat /bin/cat >/app/reader && chmod 755 /app/reader \
 && setcap cap_dac_override,cap_fowner+ep /app/reader
COPY --chown=1234:2345 . /workspace
WORKDIR /app
USER app
ENTRYPOINT ["sh", "-c", "echo $GREETING $0 $(id -un) $PWD >/tmp/entered"]
CMD ["world"]
"#;

/// A stack, a registry, and a store for buildah, all in the test's folder.
struct Scene {
    stack: Stack,
    address: String,
    registry: Option<Run>,
}

impl Scene {
    fn new() -> Self {
        let stack = Stack::up();
        let [graph, run, blobs] = ["graph", "run", "blobs"].map(|name| stack.path(name));
        let storage =
            format!("[storage]\ndriver = 'vfs'\ngraphroot = '{graph}'\nrunroot = '{run}'");
        fs::write(stack.path("storage.conf"), storage).unwrap();
        let configuration = format!(
            "version: 0.1\nstorage:\n  filesystem:\n    rootdirectory: '{blobs}'\nhttp:\n  addr: 127.0.0.1:0\n"
        );
        fs::write(stack.path("registry.yml"), configuration).unwrap();
        let mut serve = Command::new("sh");
        serve.args(["-c", "exec docker-registry serve registry.yml 2>registry.log"]);
        let registry = Some(Run::start(serve.current_dir(stack.folder()), b""));
        let address = eventually("the registry listens", || {
            let log = fs::read_to_string(stack.path("registry.log")).ok()?;
            Some(log.split_once("listening on ")?.1.split_once('"')?.0.to_owned())
        });
        Self { stack, address, registry }
    }

    fn run(&self, mut command: Command, words: &str) -> Outcome {
        command.args(words.split(' ')).current_dir(self.stack.folder());
        command.env("CONTAINERS_STORAGE_CONF", self.stack.path("storage.conf"));
        // An OCI runtime cannot start where the tests themselves run in a container.
        command.env("BUILDAH_ISOLATION", "chroot").env("SEALROOM_BUILDER", "buildah");
        Run::start(&mut command, b"").slow().finish()
    }

    fn sealroom(&self, words: &str) -> Outcome {
        self.run(self.stack.command(&[]), words)
    }

    fn buildah(&self, words: &str) -> String {
        self.run(Command::new("buildah"), words).ok()
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.stack.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Builds the base with `more` at its end, pushes it as `base:1`, and returns its digest.
    fn push_base(&self, more: &str) -> String {
        self.write("base/Dockerfile", &format!("{BASE}{more}"));
        self.buildah("build --layers --tag base base");
        let address = &self.address;
        self.buildah(&format!("push --tls-verify=false --digestfile digest base {address}/base:1"));
        fs::read_to_string(self.stack.path("digest")).unwrap().replace("sha256:", "")
    }

    fn copy_programs(&self) {
        let root = self.stack.folder().join("base/root");
        let libraries = self.run(Command::new("ldd"), &PROGRAMS.join(" ")).ok();
        let files = libraries.split_whitespace().filter_map(|word| word.strip_prefix('/'));
        for file in files.map(|file| file.trim_end_matches(':')) {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::copy(Path::new("/").join(file), root.join(file)).unwrap();
        }
        symlink("dash", root.join("bin/sh")).unwrap();
    }

    fn built(&self, words: &str) -> serde_json::Value {
        self.sealroom(&format!("image build --json {words}")).json()["id"].clone()
    }

    fn entered(&self, id: &str) -> String {
        eventually("the entry command runs", || {
            Some(self.stack.sh(id, "cat /tmp/entered || true").ok()).filter(|it| !it.is_empty())
        })
    }
}

#[test]
fn a_dockerfile_a_reference_and_an_archive_become_sandboxes() {
    let mut scene = Scene::new();
    let api = Upstream::start(Some("localhost"));
    fs::copy(api.root_file(), scene.stack.path("ca.pem")).unwrap();
    scene.copy_programs();
    let digest = scene.push_base("");
    let base = format!("{}/base:1", scene.address);
    scene.write("app/Dockerfile", &APP.replace("REGISTRY", &scene.address));
    scene.write("app/notes.txt", "from the start");
    scene.write("app/.env", "KEY=real");

    let url = format!("https://localhost:{}", api.port);
    let create = format!(
        "workload create app --image app/Dockerfile --allow-egress {url} --upstream-ca ca.pem"
    );
    scene.sealroom(&create).fails("the Dockerfile copies it to \"/workspace/.env\"");
    scene.write("app/.dockerignore", ".*\r\nDockerfile\r\n");
    scene.sealroom(&create).ok();
    let id = &scene.stack.create("app").ok();
    let sh = |script: &str| scene.stack.sh(id, script);

    assert_eq!(scene.entered(id), "hello world app /app");
    assert_eq!(sh("echo $(id -u) $(id -G) $HOME $PWD").ok(), "1234 2345 77 /home/app /app");
    assert_eq!(
        sh("stat -c '%u:%g %a %h' own twin private").ok(),
        "1234:77 2640 2\n1234:77 2640 2\n0:0 600 1"
    );
    sh("cat private").fails("Permission denied");
    assert_eq!(
        sh("getcap reader; ./reader private").ok(),
        "reader cap_dac_override,cap_fowner=ep\nprivate"
    );
    let workspace = "cd /workspace && echo ', and more' >>notes.txt && echo * && cat notes.txt";
    assert_eq!(sh(workspace).ok(), "notes.txt\nfrom the start, and more");
    let fetch = format!("curl -sS {url} && unset CURL_CA_BUNDLE SSL_CERT_FILE && curl -sS {url}");
    assert_eq!(sh(&fetch).ok(), "servedserved");
    let public_roots = sh("cat /etc/sealroom/roots.pem").ok();
    assert!(public_roots.matches("BEGIN CERTIFICATE").count() > 100);
    scene.stack.sandbox("kill", id, &[]).ok();

    // An image that names no user and no folder: its command runs as in Docker.
    scene.sealroom(&format!("workload create base --image {base}")).ok();
    let id = &scene.stack.create("base").ok();
    assert_eq!(scene.entered(id), "0 /");
    assert_eq!(scene.stack.sh(id, "echo $(id -u) $PWD").ok(), "0 /workspace");
    scene.stack.sandbox("kill", id, &[]).ok();

    let from_registry = scene.built(&format!("{base} --locked --out pulled"));
    scene.buildah("push base oci-archive:base.tar");
    assert_eq!(scene.built("base.tar --out saved"), from_registry);

    // The locks hold when the tag moves. Neither a lock nor an image is part of the next build's context.
    let first = scene.built("app --locked --out app/image");
    let moved = scene.push_base("ENV GREETING=moved");
    assert_eq!(scene.built("app --locked --out app/image"), first);
    let lock_file = scene.stack.path("app/Dockerfile.lock");
    let lock = || fs::read_to_string(&lock_file).unwrap();
    assert!(lock().contains(&format!("\"{base}\" = \"{digest}\"")), "{}", lock());
    scene.write("app/notes.txt", "edited");
    scene.sealroom("image build app --locked --out app/image").fails("does not match");
    fs::write(&lock_file, lock().replace(&digest, &moved)).unwrap();
    assert_ne!(scene.built("app --out app/image"), first);
    let changes = String::from_utf8(scene.sealroom("image diff pulled app/image").stdout).unwrap();
    assert!(
        changes.contains("2640 1234:77") && changes.contains("hard link to /app/own"),
        "{changes}"
    );

    scene
        .sealroom(&format!("image build {}/base:absent --out no", scene.address))
        .fails("manifest unknown");
    scene.write("app/Dockerfile", &format!("FROM {base}\nRUN echo $((6 * 7)) && false"));
    scene.sealroom("image build app --out no").fails("\n  42\n");
    scene.registry = None;
    assert_eq!(scene.built(&format!("{base} --locked --out pulled")), from_registry);
}

#[test]
fn a_shipped_image_is_built_on_first_use_and_then_reused() {
    let stack = Stack::up().slow();
    let create = |name, image| stack.run(&["workload", "create", name, "--image", image, "--json"]);
    let first = create("first", "minimal").json();
    let second = create("second", "minimal");
    assert_eq!(second.stderr, "");
    assert_eq!(second.json()["image_id"], first["image_id"]);
    assert!(first["image_id"].is_string());
    assert_ne!(create("third", "default").json()["image_id"], first["image_id"]);
    create("fourth", "minimla").fails("minimla: No such file");
}

#[test]
fn the_system_bundle_outlasts_update_ca_certificates() {
    let stack = Stack::up().slow();
    stack.run(&["workload", "create", "work"]).ok();
    let id = &stack.create("work").ok();
    // One certificate is enough, and each takes a while under emulation.
    let update = "sudo sed -i '2,$d' /etc/ca-certificates.conf && sudo update-ca-certificates";
    stack.sh(id, update).ok();
    let target = stack.sh(id, "readlink /etc/ssl/certs/ca-certificates.crt").ok();
    assert_eq!(target, "/run/trust/bundle.pem");
}
