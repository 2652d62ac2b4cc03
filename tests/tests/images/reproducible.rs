//! The same lock and toolchain give the same bytes.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use sealroom_image::Image;
use sealroom_tests::{Run, built, eventually, in_ci_or_soak, repository};

use crate::project::{Project, downloaded_packages};

const NOBODY: u32 = 65534;

fn run(command: &mut Command) -> String {
    Run::start(command, b"").slow().finish().ok()
}

fn assert_is_the_default_image(folder: &Path) {
    let [image, default] = [folder, &built("images/default")].map(|it| Image::open(it).unwrap());
    image.verify_files().unwrap();
    assert_eq!(image.files().collect::<Vec<_>>(), default.files().collect::<Vec<_>>());
    assert_eq!(image.id(), default.id());
}

/// Run by root, as in CI, this build runs as the user `nobody`. Anyone else can vary all but the user.
#[test]
fn another_user_folder_umask_and_cache_give_the_same_image_without_the_network() {
    let project = Project::new();
    fs::create_dir_all(project.path("cache/v1/packages")).unwrap();
    // Other tests' unfinished downloads come and go.
    let entries = fs::read_dir(downloaded_packages()).unwrap().map(|entry| entry.unwrap().path());
    let finished = entries.filter(|path| path.extension().is_none());
    run(project.command("cp").arg("-r").args(finished).arg("cache/v1/packages"));
    run(project.command("cp").arg("-r").args([built("sealroom"), built("guest")]).arg("."));

    let mut build = project.command("/bin/sh");
    build.args(["-c", "umask 077 && exec ./sealroom image build app.toml --locked --out a/b"]);
    build.envs([("SEALROOM_CACHE", "cache"), ("TZ", "Asia/Tokyo"), ("LANG", "tr_TR.UTF-8")]);
    if rustix::process::getuid().is_root() {
        run(project.command("chown").args(["-R", &format!("{NOBODY}:{NOBODY}"), "."]));
        build.uid(NOBODY).gid(NOBODY).env("PATH", "/usr/bin:/bin").env("HOME", "/nonexistent");
    }

    // The first try is killed while it has files open.
    let killed = Run::start(&mut build, b"");
    eventually("the build is at work", || project.path("cache/v1/bases").exists().then_some(()));
    drop(killed);
    assert!(!project.path("a/b").exists());

    run(&mut build);
    assert_is_the_default_image(&project.path("a/b"));
    assert_eq!(project.server.lock().unwrap().requests, [""; 0]);
}

/// The attester (the guest's first process) and the proxy take minutes to compile, so CI only searches them for
/// this machine's paths.
#[test]
fn the_guests_programs_compile_to_the_same_bytes_in_another_folder() {
    let project = Project::new();
    let copy = "git -C \"$0\" ls-files -zco --exclude-standard | tar -C \"$0\" -c --null -T - --ignore-failed-read | tar -x";
    run(project.command("sh").args(["-c", copy]).arg(repository("")));
    let programs = [("stub", "stub"), ("guest", "attester"), ("guest", "proxy")];
    for (target, program) in in_ci_or_soak(&programs[..1], &programs) {
        let made = project.command("make").arg(target).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        let path = format!("guest/{program}");
        let other = fs::read(project.path("target/release").join(&path)).unwrap();
        assert!(other == fs::read(built(&path)).unwrap(), "the {program} differs");
    }

    for program in ["guest/attester", "guest/proxy"] {
        let bytes = fs::read(built(program)).unwrap();
        for path in [&format!("{}/", repository("").display()), "/.cargo/registry/", "/.rustup/"] {
            assert_eq!(memchr::memmem::find(&bytes, path.as_bytes()), None, "{program}: {path}");
        }
    }
}

/// The two are compiled together, so Cargo's features alone do not show what each links.
#[test]
fn only_the_proxy_holds_the_code_of_http_1_dns_and_a2a() {
    let [attester, proxy] =
        ["guest/attester", "guest/proxy"].map(|it| fs::read(built(it)).unwrap());
    for source in ["/httparse-", "/proto/h1/", "/simple-dns-", "an A2A 1.0 card"] {
        let holds = |program: &[u8]| memchr::memmem::find(program, source.as_bytes()).is_some();
        assert_eq!([holds(&attester), holds(&proxy)], [false, true], "{source}");
    }
}

#[test]
fn the_default_image_measures_at_most_128_kib_and_lists_its_parts() {
    let (project, image) = (Project::new(), built("images/default"));
    let mut measure = project.command(built("sealroom"));
    measure.args(["image", "measure", "--json", "--vcpus", "4"]).arg(&image);
    let measured =
        Run::start(&mut measure, b"").finish().json()["measured_bytes"].as_u64().unwrap();
    assert!((1..=128 << 10).contains(&measured), "{measured}");

    let sbom = fs::read_to_string(image.join("sbom.json")).unwrap();
    for part in [
        "pkg:deb/debian/curl@",
        "pkg:deb/debian/linux-source-",
        "pkg:deb/debian/gcc-12@",
        "sealroom-kernel",
        "sealroom-attester",
        "sealroom-proxy",
    ] {
        assert!(sbom.contains(part), "{part}");
    }
}
