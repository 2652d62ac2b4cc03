//! Folders. `commands.rs` runs these scenarios in its sandbox.

use sealroom_tests::Stack;
use serde_json::json;

pub(crate) fn folders_are_managed_and_watched(stack: &Stack, id: &str) {
    stack.sandbox("mkdir", id, &["top/a b"]).ok();
    let watch = stack.start(&["sandbox", "watch", id, "top", "--recursive"]);
    watch.await_text("Watching");
    stack.sh(id, "cd top; printf 12345 >'a b/file'; ln -s /tmp link; mkdir -p new/deep; : >new/deep/x; cd new; seq 300 | xargs touch").ok();
    stack.sandbox("mv", id, &["top/a b/file", "top/moved"]).ok();
    for line in [
        "written     a b/file",
        "created     new/deep/x",
        "removed     a b/file",
        "created     moved",
    ] {
        watch.await_text(line);
    }

    let listed = stack.sandbox("ls", id, &["top", "--json"]).json();
    let kinds: Vec<_> = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| json!([entry["name"], entry["kind"], entry["link_target"]]))
        .collect();
    assert_eq!(
        json!(kinds),
        json!([
            ["a b", "folder", null],
            ["link", "link", "/tmp"],
            ["moved", "file", null],
            ["new", "folder", null]
        ])
    );
    assert_eq!(stack.sandbox("ls", id, &["top/new"]).ok().lines().count(), 302);
    let stat = stack.sandbox("stat", id, &["top/moved", "--json"]).json();
    assert_eq!([&stat["size"], &stat["mode"]], [5, 0o644]);

    stack.sandbox("rm", id, &["top"]).fails("not empty");
    stack.sandbox("rm", id, &["-r", ""]).fails("the path is empty");
    stack.sandbox("rm", id, &["/run/secrets/key"]).fails("Read-only");
    stack.sandbox("ls", id, &["/run/devices"]).fails("No such file");
    stack.sandbox("mv", id, &["absent", "x"]).fails("No such file");
    stack.sh(id, "touch /tmp/spared").ok();
    stack.sandbox("rm", id, &["-r", "top"]).ok();
    stack.sandbox("stat", id, &["top"]).fails("No such file");
    stack.sandbox("stat", id, &["/tmp/spared"]).ok();
    assert_eq!(watch.finish().code, Some(1), "its folder has gone");
}
