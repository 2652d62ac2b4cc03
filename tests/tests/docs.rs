//! The manual's links and test names. `vm/manual.rs` runs its commands.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::fs;

use sealroom_tests::repository;

#[test]
fn each_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    let tops = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"].map(repository);
    let mut broken = Vec::new();
    for page in sealroom_tests::files_under(&repository("docs")).iter().chain(&tops) {
        let text = fs::read_to_string(page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
            .filter(|link| !link.starts_with("https:"))
        {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == section)
            };
            if !target.exists() || !section.is_empty() && !has_section() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn each_test_that_the_assurance_page_names_exists() {
    let page = fs::read_to_string(repository("docs/assurance.md")).unwrap();
    let links = page.split("[`").filter_map(|rest| rest.split_once(')')?.0.split_once("`](../"));
    let (found, missing): (Vec<_>, Vec<_>) = links.partition(|(name, file)| {
        fs::read_to_string(repository(file)).unwrap().contains(&format!("fn {name}("))
    });
    assert!(missing.is_empty() && !found.is_empty(), "{missing:?}");
}
