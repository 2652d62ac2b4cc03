//! Finding and checking an image, in each form that it comes in.

use std::fs;
use std::os::unix::fs::symlink;

use proptest::prelude::*;
use rustix::fs::{CWD, Mode};
use sealroom_util::Sha256Digest;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::Cache;
use crate::cache::Store;
use crate::oci::documents::{Config, parse_digest};
use crate::oci::limits::Limits;
use crate::oci::{Pinned, Source, pin, unpack};

const LIMITS: &Limits = &Limits::PRODUCTION;

fn layer(text: &str) -> Vec<u8> {
    tar(&[(Regular, "a", text)])
}

/// An image whose one file holds `text`, and whose descriptor has the field `key`.
fn image(layout: &Layout, text: &str, key: &str, value: Value) -> Value {
    let layers = [layer(text)];
    let mut descriptor = layout.manifest(&config(&layers), &layers);
    descriptor[key] = value;
    descriptor
}

/// `docker save` before version 25, with the members of its layers left to the caller.
fn saved(layers: &[Vec<u8>], names: &[&str], members: &[Entry<'_>]) -> Vec<u8> {
    let config = config(layers).to_string();
    let name = format!("{}.json", Sha256Digest::of(config.as_bytes()));
    let manifest = json!([{"Config": name, "RepoTags": ["app:latest"], "Layers": names}]);
    let mut bytes = tar(members);
    append(&mut bytes, Regular, "1/layer.tar", &layers[0]);
    [bytes, tar(&[(Regular, &name, &config), (Regular, "manifest.json", &manifest.to_string())])]
        .concat()
}

#[test]
fn every_form_of_an_image_has_the_same_pin_and_files() {
    let layers = vec![layer("text"); 3];
    let (head, tail) = layers[0].split_at(600);
    let skippable = b"\x50\x2a\x4d\x18\x01\0\0\0x".to_vec();
    let stored = [
        layers[0].clone(),
        [gzip(head), gzip(tail)].concat(),
        [skippable.clone(), zstd(head), zstd(tail), skippable].concat(),
    ];
    let layout = Layout::with(&config(&layers), &stored);
    let expected = Pinned {
        config: Sha256Digest::of(config(&layers).to_string().as_bytes()),
        layers: vec![Sha256Digest::of(&layers[0]); 3],
    };
    let check = |path: std::path::PathBuf| {
        assert_eq!(unpack_from(&path, None, LIMITS).unwrap(), ["/a = text"]);
        assert_eq!(pin(&Source { path, tag: None }).unwrap(), expected);
    };
    check(layout.folder());
    let links = [(Symlink, "2/layer.tar", "../1/layer.tar"), (Link, "3/layer.tar", "1/layer.tar")];
    let old = saved(&layers, &["1/layer.tar", "2/layer.tar", "3/layer.tar"], &links);
    for archive in [layout.packed(), old] {
        for bytes in [gzip(&archive), zstd(&archive), archive] {
            check(layout.beside(&bytes));
        }
    }
    assert_eq!(
        unpack_from(&layout.0.path().join("archive"), Some("app"), LIMITS).unwrap().len(),
        1
    );

    // Docker 25 and later, for an image without a name. An editor has added a byte order mark.
    let blob = |digest| format!("blobs/sha256/{digest}");
    let names = vec![blob(expected.layers[0]); 3];
    let manifest = json!([{"Config": blob(expected.config), "RepoTags": null, "Layers": names}]);
    layout.write("manifest.json", format!("\u{feff}{manifest}\r\n").as_bytes());
    layout.write("index.json", br#"{"schemaVersion": 2, "manifests": null}"#);
    check(layout.folder());
}

#[test]
fn the_cache_stands_in_for_the_source_and_a_changed_source_is_refused() {
    let layers = [layer("text")];
    let mut config = config(&layers);
    config["config"] = json!({"Env": ["A=old", "A=b=c", "EMPTY="], "Cmd": null});
    let layout = Layout::with(&config, &layers);
    let other = Layout::of(&layers);
    let [source, changed] = [&layout, &other].map(|it| Source { path: it.folder(), tag: None });
    let pinned = pin(&source).unwrap();
    let store = Store { cache: &Cache::at(other.0.path().join("cache")), progress: &|_| {} };

    let error = unpack(&store, &changed, &pinned).err().unwrap().to_string();
    let expected = pinned.config;
    let actual = pin(&changed).unwrap().config;
    let both = format!("expected the image sha256:{expected}, found the image sha256:{actual}");
    assert!(error.contains(&both) && error.contains("`sealroom image lock --update`"), "{error}");
    let edited = Pinned { layers: Vec::new(), ..pinned.clone() };
    let error = unpack(&store, &source, &edited).err().unwrap().to_string();
    assert!(error.contains("expected the layers []"), "{error}");

    unpack(&store, &source, &pinned).unwrap();
    drop(layout);
    let cached = unpack(&store, &source, &pinned).unwrap();
    assert_eq!(json!(cached.process.environment), json!({"A": "b=c", "EMPTY": ""}));
    assert_eq!(fs::read(cached.tree.locate("/a").unwrap()).unwrap(), b"text");
    assert!(cached.tree.is_plain_folder("/workspace").unwrap());
}

#[test]
fn the_configuration_says_what_runs_as_whom_and_where() {
    let process = |execution: Value| {
        let mut config = config(&[]);
        config["config"] = execution;
        let config: Config = serde_json::from_value(config).unwrap();
        let found = config.process().map_err(|error| error.to_string())?;
        Ok::<_, String>(json!([found.entry, found.user, found.directory]))
    };
    let full = json!({"Entrypoint": ["a"], "Cmd": ["b", ""], "User": "c:d", "WorkingDir": "/e"});
    assert_eq!(process(full), Ok(json!([["a", "b", ""], "c:d", "/e"])));
    let cleared = json!({"Entrypoint": [""], "Cmd": ["b"], "User": "", "WorkingDir": null});
    assert_eq!(process(cleared), Ok(json!([["b"], "0", null])));
    assert!(process(json!({"Cmd": ["a\0"]})).unwrap_err().contains("without NUL"));
    let long = json!({"Cmd": ["a".repeat(128 << 10)]});
    assert!(process(long).unwrap_err().contains("at most 131072 bytes in Entrypoint"));
}

#[test]
fn our_platform_is_found_among_others_and_theirs_are_named() {
    let layout = Layout::empty();
    let on = |architecture: &str, variant: &str| {
        let platform = json!({"os": "linux", "architecture": architecture, "variant": variant});
        image(&layout, &format!("{architecture}{variant}"), "platform", platform)
    };
    let attestation = json!({"vnd.docker.reference.type": "attestation-manifest"});
    let empty = layout.blob("application/vnd.oci.empty.v1+json", b"{}");
    let mut windows = config(&[]);
    windows["os"] = json!("windows");
    let mut entries = vec![
        image(&layout, "attestation", "annotations", attestation),
        json!({"mediaType": "application/xml", "digest": "sha512:00", "size": 1}),
        layout.document(MANIFEST, &json!({"config": empty})),
        layout.manifest(&windows, &[]),
        on("arm64", "v8"),
        on("amd64", "v3"),
    ];
    layout.list(&[layout.document(INDEX, &json!({"manifests": entries}))]);
    assert_refused(layout.unpack(), "found linux/amd64/v3, linux/arm64/v8, windows/amd64");

    entries.extend([on("amd64", ""), on("amd64", "v1")]);
    layout.list(&[layout.document(INDEX, &json!({"manifests": entries}))]);
    assert_eq!(layout.unpack().unwrap(), ["/a = amd64"]);
}

#[test]
fn a_tag_chooses_among_images() {
    let layout = Layout::empty();
    let named = |text, key: &str, name| image(&layout, text, "annotations", json!({key: name}));
    let short = "org.opencontainers.image.ref.name";
    let full = "io.containerd.image.name";
    let entries = [
        named("one", short, "v1"),
        named("one", short, "alias"),
        named("two", full, "docker.io/library/app:latest"),
        named("three", full, "localhost:5000/app:v1"),
        named("four", full, "docker.io/team/tool:latest"),
        named("five", full, "docker.io/team/tool:v2"),
    ];
    layout.list(&entries);
    let choose = |tag| unpack_from(&layout.folder(), Some(tag), LIMITS);
    for (tag, text) in [
        ("v1", "one"),
        ("app", "two"),
        ("app:latest", "two"),
        ("localhost:5000/app:v1", "three"),
        ("team/tool", "four"),
        ("v2", "five"),
    ] {
        assert_eq!(choose(tag).unwrap(), [format!("/a = {text}")]);
    }
    assert_refused(choose("latest"), "several images fit");
    assert_refused(choose("v9"), "expected the tag v9, found alias, docker.io/");
    assert_refused(layout.unpack(), "set `tag` to one of: alias, ");
    layout.list(&entries[..2]);
    assert_eq!(layout.unpack().unwrap(), ["/a = one"]);
}

#[test]
fn every_blob_and_diff_id_is_checked() {
    let layers = [layer("text")];
    let layout = Layout::with(&config(&layers), &[gzip(&layers[0])]);
    let blobs: Vec<_> = fs::read_dir(layout.folder().join("blobs/sha256")).unwrap().collect();
    assert_eq!(blobs.len(), 3);
    for path in blobs.into_iter().map(|entry| entry.unwrap().path()) {
        let genuine = fs::read(&path).unwrap();
        let mut changed = genuine.clone();
        changed[4] ^= 1;
        fs::write(&path, &changed).unwrap();
        let expected = Sha256Digest::of(&genuine);
        let actual = Sha256Digest::of(&changed);
        assert_refused(layout.unpack(), &format!("expected SHA-256 {expected}, found {actual}"));
        fs::write(&path, &genuine[1..]).unwrap();
        assert_refused(layout.unpack(), &format!("expected {} bytes", genuine.len()));
        fs::write(&path, genuine).unwrap();
    }
    assert_refused(Layout::with(&config(&layers), &[layer("else")]).unpack(), "diff ID: expected");

    let mut archive = saved(&layers, &["1/layer.tar"], &[]);
    let name = format!("{}.json", Sha256Digest::of(config(&layers).to_string().as_bytes()));
    append(&mut archive, Regular, &name, config(&[layer("else")]).to_string().as_bytes());
    assert_refused(unpack_from(&layout.beside(&archive), None, LIMITS), ".json: expected SHA-256");
}

#[test]
fn a_wrong_document_is_refused_with_its_cause() {
    for (key, value, complaint) in [
        ("rootfs", json!({"type": "other"}), "of type layers, found other"),
        ("rootfs", json!({"type": "layers", "diff_ids": ["md5:00"]}), "hex digits, found md5:00"),
        ("config", json!({"Env": ["NAME"]}), "NAME=VALUE"),
        ("config", json!({"Env": ["=a"]}), "NAME=VALUE"),
        ("config", json!({"Env": ["A=\0"]}), "NAME=VALUE"),
        ("config", json!({"Env": vec!["A=b"; 40_000]}), "bytes in Env"),
        ("os", json!(1), "expected a string at line 1"),
    ] {
        let mut config = config(&[]);
        config[key] = value;
        assert_refused(Layout::with(&config, &[]).unpack(), complaint);
    }
    assert_refused(Layout::with(&config(&[]), &[layer("")]).unpack(), "0 layers, found 1");
    assert_refused(Layout::of(&[b"\xfd7zXZ\0".to_vec()]).unpack(), "found xz");
    assert_refused(Layout::of(&[b"BZh91AY&SY".to_vec()]).unpack(), "found bzip2");

    let layout = Layout::empty();
    assert_refused(layout.unpack(), "found no index.json or manifest.json");
    let config = layout.document(CONFIG, &config(&[Vec::new()]));
    let layers = [layout.blob(&format!("{LAYER}+encrypted"), b"")];
    layout.list(&[layout.document(MANIFEST, &json!({"config": config, "layers": layers}))]);
    assert_refused(layout.unpack(), "+encrypted");
    layout.write("oci-layout", br#"{"imageLayoutVersion": "2.0.0"}"#);
    assert_refused(layout.unpack(), "expected version 1, found 2.0.0");
}

#[test]
fn no_name_leads_out_of_the_source_and_a_fifo_does_not_hang() {
    let layers = [layer("text")];
    let layout = Layout::of(&layers);
    let blob = layout.folder().join(format!("blobs/sha256/{}", Sha256Digest::of(&layers[0])));
    fs::remove_file(&blob).unwrap();
    symlink(layout.beside(&layers[0]), &blob).unwrap();
    assert_refused(layout.unpack(), "leads out of the folder");
    fs::remove_file(&blob).unwrap();
    rustix::fs::mkfifoat(CWD, &blob, Mode::RWXU).unwrap();
    assert_refused(layout.unpack(), "expected a regular file");
    assert_refused(unpack_from(&blob, None, LIMITS), "expected a regular file");

    for (name, target, complaint) in [
        ("../layer.tar", "1/layer.tar", "without `..`"),
        ("absent", "1/layer.tar", "absent: not in the archive"),
        ("link", "../1/layer.tar", "leads out of the archive"),
        ("link", "/1/layer.tar", "leads out of the archive"),
        ("link", "link", "more than 8 links"),
    ] {
        let archive = layout.beside(&saved(&layers, &[name], &[(Symlink, "link", target)]));
        assert_refused(unpack_from(&archive, None, LIMITS), complaint);
    }
    assert_refused(unpack_from(&layout.beside(&sparse(1)), None, LIMITS), "cannot be a blob");
}

proptest! {
    #[test]
    fn a_digest_has_one_spelling(text in "(sha256:|sha512:|)(0x| |\\.\\./|)[0-9a-f]{62,64}[aA/]?") {
        let hex = text.strip_prefix("sha256:").unwrap_or_default();
        let plain = hex.len() == 64 && hex.bytes().all(|it| b"0123456789abcdef".contains(&it));
        prop_assert_eq!(parse_digest(&text).is_ok(), plain);
    }

    #[test]
    fn a_damaged_archive_gives_the_same_pin_or_an_error(at: prop::sample::Index, byte: u8) {
        let layers = [layer("text")];
        let mut archive = saved(&layers, &["1/layer.tar"], &[]);
        let layout = Layout::empty();
        let pin = |bytes: &[u8]| pin(&Source { path: layout.beside(bytes), tag: None });
        let genuine = pin(&archive).unwrap();
        *at.get_mut(&mut archive) = byte;
        match pin(&archive) {
            Ok(pinned) => prop_assert_eq!(pinned, genuine),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
