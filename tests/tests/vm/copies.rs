//! What `sealroom sandbox cp` preserves: modes, times, links and inodes.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use sealroom_tests::{Run, Stack};

use crate::scenarios::each_of;

const LISTING: &str = "find . -mindepth 1 -printf '%p %y %m %n %T@ %l\\n' | sed 's/ d \\([0-9]*\\) [0-9]*/ d \\1/' | LC_ALL=C sort; find . -type f -exec cksum {} + | LC_ALL=C sort";

/// Runs `script` on this machine, outside the sandbox.
fn here(folder: &str, script: &str) -> Vec<u8> {
    let outcome =
        Run::start(Command::new("sh").current_dir(folder).args(["-ec", script]), b"").finish();
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    outcome.stdout
}

#[test]
fn copies_keep_what_cp_keeps() {
    let (stack, id) = crate::working();
    each_of(scenarios![
        a_file_that_is_overwritten_keeps_its_inode(&stack, &id),
        a_folder_crosses_whole(&stack, &id),
        a_merge_separates_linked_files_and_enters_read_only_folders(&stack, &id),
        a_link_in_the_way_leads_no_file_outside(&stack, &id),
        a_local_file_keeps_its_inode(&stack, &id),
    ]);
}

fn a_file_that_is_overwritten_keeps_its_inode(stack: &Stack, id: &str) {
    let before = stack.sh(id, "mkdir over; cd over; echo old >tool; chmod 755 tool; seq 999 >own; chmod 600 own; ln own twin; echo old >real; ln -s real link; ln -s absent dangling; stat -c '%i %a' tool own real").ok();
    fs::write(stack.path("new"), "new\n").unwrap();
    for name in ["tool", "own", "link", "dangling"] {
        stack.run(&["sandbox", "cp", &stack.path("new"), &format!("{id}:over/{name}")]).ok();
    }
    assert_eq!(stack.sh(id, "cd over; stat -c '%i %a' tool own real").ok(), before);
    assert_eq!(
        stack.sh(id, "cd over; cat tool twin real absent; readlink link; ls -A | wc -l").ok(),
        "new\nnew\nnew\nnew\nreal\n7"
    );
    stack.sh(id, "mkfifo over/pipe").ok();
    stack
        .run(&["sandbox", "cp", &stack.path("new"), &format!("{id}:over/pipe")])
        .fails("not a regular file");
}

fn a_folder_crosses_whole(stack: &Stack, id: &str) {
    let [tree, back] = ["tree", "tree back"].map(|name| stack.path(name));
    let make = r#"mkdir -p tree/inner/empty; cd tree; seq 99999 >inner/é; chmod 640 inner/é; ln inner/é twin; echo x >"$(printf 'bad\377')"
        ln -s /etc/passwd link; mkfifo pipe; truncate -s 3M holes; touch -hd '2001-02-03 04:05:06.789' inner/é link inner; chmod 750 inner"#;
    here(&stack.path(""), make);
    let listing = here(&tree, LISTING);
    // The second copy goes into the first.
    for _ in 0..2 {
        stack.run(&["sandbox", "cp", &tree, &format!("{id}:")]).ok();
        assert_eq!(
            stack.sh(id, &format!("cd tree; {LISTING}")).stdout.escape_ascii().to_string(),
            listing.escape_ascii().to_string()
        );
    }
    stack.run(&["sandbox", "cp", &format!("{id}:tree"), &back]).ok();
    assert_eq!(here(&back, LISTING), listing);
    assert_eq!(fs::metadata(&back).unwrap().mode() & 0o777, 0o700);
    stack.run(&["sandbox", "cp", &format!("{id}:tree"), &stack.path("")]).fails("exists");
    stack.sh(id, "mkdir again; echo x >again/lure; ln -s ../new again/lure.link").ok();
    let again = stack.path("again");
    stack.run(&["sandbox", "cp", &format!("{id}:again"), &again]).ok();
    stack.sh(id, "mv again/lure again/lure.link").ok();
    stack.run(&["sandbox", "cp", &format!("{id}:again/lure.link"), &again]).fails("is a link");
}

fn a_merge_separates_linked_files_and_enters_read_only_folders(stack: &Stack, id: &str) {
    here(
        &stack.path(""),
        "mkdir -p merged/fixed; cd merged; for it in real link twin fixed/file; do echo $it >$it; done",
    );
    stack.sh(id, "mkdir -p merged/fixed; cd merged; echo old | tee real fixed/file; ln -s real link; ln real twin; chmod 555 fixed .").ok();
    stack.run(&["sandbox", "cp", &stack.path("merged"), &format!("{id}:")]).ok();
    assert_eq!(
        stack.sh(id, "cd merged; cat real link twin fixed/file").ok(),
        "real\nlink\ntwin\nfixed/file"
    );
}

fn a_link_in_the_way_leads_no_file_outside(stack: &Stack, id: &str) {
    here(&stack.path(""), "mkdir -p lured/inner; echo x >lured/inner/file");
    stack.sh(id, "mkdir lured /tmp/outside; ln -s /tmp/outside lured/inner").ok();
    stack.run(&["sandbox", "cp", &stack.path("lured"), &format!("{id}:")]).fails("inner");
    assert_eq!(stack.sh(id, "ls /tmp/outside").ok(), "");
}

fn a_local_file_keeps_its_inode(stack: &Stack, id: &str) {
    let [own, twin] = ["own", "own twin"].map(|name| stack.path(name));
    fs::write(&own, "an older and longer text").and_then(|()| fs::hard_link(&own, &twin)).unwrap();
    fs::set_permissions(&own, fs::Permissions::from_mode(0o750)).unwrap();
    stack.run(&["sandbox", "cp", &format!("{id}:/run/secrets/key"), &own]).ok();
    assert_eq!(
        (fs::read(twin).unwrap(), fs::metadata(own).unwrap().mode() & 0o777),
        (b"value".to_vec(), 0o750)
    );
}
