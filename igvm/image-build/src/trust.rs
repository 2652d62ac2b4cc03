//! The CA certificates of a root file system.
//!
//! Each sandbox has a CA of its own, so every known bundle becomes a link to the one that the attester writes.
//! The public roots move to where the attester and the proxy read them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sealroom_guest_contract::{PUBLIC_ROOTS, TRUST_BUNDLE};

use crate::error::invalid;
use crate::tree::Tree;

/// This file's text and the guest's paths that it uses, for the root disk's cache key.
pub(crate) const RECIPE: [&str; 3] = [include_str!("trust.rs"), PUBLIC_ROOTS, TRUST_BUNDLE];

/// Nearly every TLS library tries this one, so every image gets it.
const DEBIAN_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Where Debian, Red Hat, Alpine and SUSE keep their bundle.
const SYSTEM_BUNDLES: [&str; 4] = [
    DEBIAN_BUNDLE,
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
];
/// How the paths of packages' own bundles end. The last is conda's.
const PACKAGE_BUNDLES: [&str; 4] =
    ["certifi/cacert.pem", "botocore/cacert.pem", "httplib2/cacerts.txt", "ssl/cacert.pem"];

/// `update-ca-certificates` replaces the link with a file, and then runs this.
const HOOK: &str = "/etc/ca-certificates/update.d/sealroom";
/// Mozilla's roots take a twentieth of this.
const MAX_BUNDLE_BYTES: u64 = 4 << 20;

/// Keeps the roots of `tree`, or those of `fallback` if it has none, and links the bundles.
pub(crate) fn link_bundles(tree: &Tree, fallback: &Tree) -> io::Result<()> {
    let roots = match roots(tree)? {
        Some(roots) => roots,
        None => roots(fallback)?.ok_or_else(|| invalid("the pinned tools have no CA bundle"))?,
    };
    tree.add_file(PUBLIC_ROOTS, &roots[..], false)?;

    let mut bundles = vec![PathBuf::from(DEBIAN_BUNDLE)];
    for path in SYSTEM_BUNDLES {
        if tree.locate(path)?.is_file() {
            bundles.extend([path.into(), tree.resolve(path)?]);
        }
    }
    let is_bundle = |path: &Path| PACKAGE_BUNDLES.iter().any(|end| path.ends_with(end));
    let files = tree.list("/")?.into_iter().filter(|(_, kind)| kind.is_file());
    bundles.extend(files.map(|(path, _)| path).filter(|path| is_bundle(path)));
    // A link there would take the place of the proxy, the settings or the public roots.
    let own = Path::new(PUBLIC_ROOTS).parent().unwrap_or(Path::new("/"));
    for path in &bundles {
        if tree.resolve(path)?.starts_with(own) {
            let (path, own) = (path.display(), own.display());
            return Err(invalid(format!(
                "the CA bundle {path} leads into {own}, which the build writes"
            )));
        }
    }
    bundles.iter().try_for_each(|path| tree.add_link(path, TRUST_BUNDLE))?;

    let hook = format!("#!/bin/sh\nexec ln -sf {TRUST_BUNDLE} {DEBIAN_BUNDLE}\n");
    tree.add_file(HOOK, hook.as_bytes(), true)
}

fn roots(tree: &Tree) -> io::Result<Option<Vec<u8>>> {
    for path in SYSTEM_BUNDLES {
        let file = tree.locate(path)?;
        if !file.is_file() {
            continue;
        }
        let mut bundle = Vec::new();
        if File::open(file)?.take(MAX_BUNDLE_BYTES + 1).read_to_end(&mut bundle)? as u64
            > MAX_BUNDLE_BYTES
        {
            return Err(invalid(format!("{path}: expected at most {MAX_BUNDLE_BYTES} bytes")));
        }
        if memchr::memmem::find(&bundle, b"-----BEGIN CERTIFICATE-----").is_some() {
            return Ok(Some(bundle));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn linked(files: &[(&str, &str)]) -> io::Result<(tempfile::TempDir, Tree)> {
        let outer = tempfile::tempdir()?;
        let [tree, fallback] = ["a", "b"].map(|it| Tree::create(outer.path().join(it)).unwrap());
        fallback.add_file(DEBIAN_BUNDLE, &b"-----BEGIN CERTIFICATE-----default"[..], false)?;
        tree.add_link("/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/extracted.pem")?;
        for (path, text) in files {
            tree.add_file(path, text.as_bytes(), false)?;
        }
        link_bundles(&tree, &fallback).map(|()| (outer, tree))
    }

    fn kept(tree: &Tree) -> String {
        fs::read_to_string(tree.locate(PUBLIC_ROOTS).unwrap()).unwrap()
    }

    #[test]
    fn an_images_own_roots_are_kept_and_each_bundle_leads_to_the_sandboxs() {
        let certifi = "/opt/venv/lib/python3.13/site-packages/pip/_vendor/certifi/cacert.pem";
        let own = ("/etc/pki/extracted.pem", "-----BEGIN CERTIFICATE-----own");
        let (_outer, tree) = linked(&[own, (certifi, ""), ("/opt/cacert.pem", "")]).unwrap();
        assert_eq!(kept(&tree), own.1);
        for path in [own.0, certifi, SYSTEM_BUNDLES[0], SYSTEM_BUNDLES[1]] {
            assert_eq!(tree.resolve(path).unwrap(), Path::new(TRUST_BUNDLE), "{path}");
        }
        assert!(tree.locate("/opt/cacert.pem").unwrap().is_file());
    }

    #[test]
    fn a_bundle_that_leads_to_the_builds_own_files_is_refused() {
        let (outer, fallback) = linked(&[]).unwrap();
        fallback.add_link(DEBIAN_BUNDLE, PUBLIC_ROOTS).unwrap();
        let tree = Tree::create(outer.path().join("c")).unwrap();
        tree.add_link("/etc/ssl/cert.pem", "../sealroom/roots.pem").unwrap();
        let error = link_bundles(&tree, &fallback).unwrap_err().to_string();
        assert!(error.contains("/etc/ssl/cert.pem leads into /etc/sealroom"), "{error}");
    }

    #[test]
    fn an_image_without_roots_gets_the_pinned_ones() {
        for files in [&[][..], &[(DEBIAN_BUNDLE, "\n")]] {
            let (_outer, tree) = linked(files).unwrap();
            assert!(kept(&tree).ends_with("default"));
            assert_eq!(tree.resolve(DEBIAN_BUNDLE).unwrap(), Path::new(TRUST_BUNDLE));
        }
        let huge = " ".repeat((4 << 20) + 1);
        let error = linked(&[(DEBIAN_BUNDLE, &huge)]).err().unwrap();
        assert!(error.to_string().contains("at most 4194304 bytes"));
    }
}
