//! The writable system: its root, its shell, and what a workspace keeps of it.

use std::fs;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use sealroom_sdk::{Command, Sandbox};
use sealroom_tests::{Stack, built, in_ci_or_soak, repository};
use tokio::io::empty;
use tokio::runtime::Runtime;

use crate::workspaces::open;

/// Of foreground commands, and of clients' connections.
const MOST_AT_ONCE: usize = 64;

async fn run(sandbox: &Sandbox, command: &Command) -> (u8, String) {
    let [mut stdout, mut stderr] = [Vec::new(), Vec::new()];
    let exit = sandbox.exec(command, empty(), &mut stdout, &mut stderr).await.unwrap();
    eprint!("{}", String::from_utf8_lossy(&stderr));
    (exit.code, String::from_utf8(stdout).unwrap())
}

/// A script as the SDKs send it.
pub(crate) fn script(stack: &Stack, id: &str, text: &str) -> (u8, String) {
    Runtime::new().unwrap().block_on(async {
        let sandbox = crate::client(stack).connect(id.parse().unwrap()).await.unwrap();
        run(&sandbox, &Command::shell(text)).await
    })
}

pub(crate) fn root_changes_the_system(stack: &Stack, id: &str) {
    let change =
        "echo made >/etc/made; echo $HOME $USER >/dev/stdout; cat /run/secrets/key >/dev/null";
    assert_eq!(stack.sh_as_root(id, change).ok(), "/root root");
    assert_eq!(stack.sh(id, "stat -c %U /etc/made /etc/passwd /tmp").ok(), "root\nroot\nroot");
    stack.sandbox("cp", &format!("{id}:/etc/made"), &[&stack.path("made")]).ok();
    assert_eq!(fs::read(stack.path("made")).unwrap(), b"made\n");

    let copy = |user, path: &str| {
        let paths = [stack.path("made"), format!("{id}:{path}")];
        stack.run(&["sandbox", "cp", "--user", user, &paths[0], &paths[1]])
    };
    copy("sandbox", "/app/file").fails("ermission denied");
    copy("nobody", "/app/file").fails("as no other user");
    stack.sh(id, "ln -s /sys/fs/cgroup/workload/memory.max limit; ln -s /run/secrets/key key").ok();
    for path in ["limit", "key", "/proc/sys/kernel/sysrq", "/sys/x", "/dev/x", "/run/x"] {
        assert_ne!(copy("root", path).code, Some(0), "{path}");
    }
    for path in ["/app/file", "roots"] {
        copy("root", path).ok();
    }
    assert_eq!(
        stack.sh(id, "stat -c %U /app /app/file roots | uniq; cat roots").ok(),
        "root\nmade"
    );

    let as_user = |user| stack.sandbox("exec", id, &["--user", user, "--", "id", "-u"]);
    assert_eq!(["user", "4242:7"].map(|user| as_user(user).ok()), ["1000", "4242"]);
    as_user("absent").fails("has no user \"absent\"");

    let bash = "mkdir -p p/{a,b} ~/.local/bin; echo 'X=set' >x; source x; [[ $X == s* ]] && ls p
        printf '#!/bin/sh\\necho mine' >~/.local/bin/mine; chmod +x ~/.local/bin/mine; mine
        python3 -c 'import socket; socket.create_server((\"\", 80))' || exit 2; false &>/dev/null";
    assert_eq!(script(stack, id, bash), (1, "a\nb\nmine\n".to_owned()));
}

#[test]
fn more_commands_and_clients_than_a_sandbox_takes_at_once_wait_their_turn() {
    let (stack, id) = &crate::working();
    async fn release(held: impl Sized) {
        tokio::time::sleep(Duration::from_secs(1)).await;
        drop(held);
    }
    Runtime::new().unwrap().block_on(async {
        let client = crate::client(stack);
        let connect = async || client.connect(id.parse().unwrap()).await.unwrap();
        let sandbox = connect().await;
        let [cat, echo] = ["cat", "echo"].map(|program| Command::new([program]));
        let held = try_join_all((0..MOST_AT_ONCE).map(|_| sandbox.start(&cat))).await.unwrap();
        let large = Command::new(["echo", &"x".repeat(3 << 20)]);
        let crowd = try_join_all((0..3).map(|_| sandbox.start(&large))).await.map(drop);
        assert!(crowd.unwrap_err().to_string().contains("too many commands are waiting"));
        let more = join_all((MOST_AT_ONCE..100).map(|_| run(&sandbox, &echo)));
        assert_eq!(tokio::join!(more, release(held)).0, vec![(0, "\n".to_owned()); 36]);

        let mut held = vec![sandbox];
        while held.len() < MOST_AT_ONCE {
            held.push(connect().await);
        }
        let more = join_all((0..in_ci_or_soak(2, 36)).map(|_| connect()));
        assert!(tokio::join!(more, release(held)).0.iter().all(Sandbox::is_connected));
    });
}

fn set_rules(stack: &Stack, rules: &str) {
    fs::write(stack.path("rules.toml"), format!("version = 1\n{rules}")).unwrap();
    let path = stack.path("rules.toml");
    stack.run(&["workload", "update", "work", "--rules", &path]).ok();
}

/// The default image, with one more file.
fn another_image(stack: &Stack) -> String {
    fs::write(stack.path("seed"), "from the image").unwrap();
    fs::copy(repository("igvm/images/default.lock"), stack.path("other.lock")).unwrap();
    let default = fs::read_to_string(repository("igvm/images/default.toml")).unwrap();
    let manifest = default + "[files]\n'/srv/seed' = { source = 'seed' }\n";
    fs::write(stack.path("other.toml"), manifest).unwrap();
    stack.run(&["image", "build", &stack.path("other.toml"), "--out", &stack.path("other")]).ok();
    stack.path("other")
}

const CHANGES: &str = r#"set -e; mkdir -p /opt/new; echo added >/opt/new/file; ln /opt/new/file /opt/twin; chown 7:8 /opt/twin
    cp /usr/bin/id /opt/id; chmod 4755 /opt/id; echo changed >>/etc/hosts; rm /usr/bin/tac /usr/bin/nl
    rm -r /etc/skel; mkdir /etc/skel; mv /usr/share/common-licenses /usr/share/moved; echo own >roots
    cp /usr/bin/cat /opt/cat; head -c 3000000 /dev/urandom >/opt/large
    python3 -c 'import os, struct; os.setxattr("/opt/cat", "security.capability", struct.pack("5I", 0x2000001, 2, 0, 0, 0))'"#;
const RESTRICTING: &str = "[commands]\ndefault = 'deny'
    rule = [{ starts_with = ['id'] }, { starts_with = ['sh'] }, { starts_with = ['bash'] },
        { starts_with = ['sealroom', 'write'] }]";
const SEEN: &str =
    "exec 2>&1; find /opt roots -printf '%p %y %m %n %U:%G\\n' | sort; cksum /opt/large; /opt/id -u
    /opt/cat /proc/self/status | grep CapEff; tail -1 /etc/hosts
    ls -A /usr/bin/tac /usr/bin/nl /etc/skel /usr/share/moved /usr/share/common-licenses; true";

#[test]
fn a_workspace_keeps_the_system_for_its_image_and_rules_make_it_read_only() {
    let stack = &Stack::up();
    let other = &another_image(stack);
    let use_image = |image: &str| stack.run(&["workload", "update", "work", "--image", image]).ok();
    stack.workload("work", "value");
    let id = &open(stack, &[]).ok();
    stack.sh_as_root(id, CHANGES).ok();
    let seen = stack.sh(id, SEEN).ok();
    for expected in ["/opt/twin f 644 2 7:8", "roots f 644 1 0:0", "\n0\nCapEff:\t0000000000000002"]
    {
        assert!(seen.contains(expected), "{expected} in {seen}");
    }
    stack.sandbox("pause", id, &[]).ok();

    use_image(other);
    let opened = open(stack, &[]);
    assert!(opened.stderr.contains("the image has changed"), "{}", opened.stderr);
    let id = &opened.ok();
    assert_eq!(stack.sh_as_root(id, "test ! -e /opt/new && : >/other && ls").ok(), "roots");
    stack.sandbox("checkpoint", id, &[]).ok();
    let paused = stack.sandbox("pause", id, &["--json"]).json();
    assert!(paused["uploaded_bytes"].as_u64() < Some(100_000), "{paused}");

    use_image(built("images/default").to_str().unwrap());
    let id = &open(stack, &["--disk", "1G"]).ok();
    assert_eq!(stack.sh(id, SEEN).ok(), seen);
    let sizes = stack.sh(id, "stat -f -c %b / /tmp /workspace | uniq").ok();
    assert!(sizes.parse::<u32>().unwrap() > 200_000, "all are on the disk: {sizes}");

    let shadow =
        "mkdir -p ~/.local/bin; cp /usr/bin/true ~/.local/bin/id; cp /usr/bin/true /usr/bin/id";
    stack.sh_as_root(id, &format!("HOME=/workspace; {shadow}")).ok();
    let cell =
        |context| stack.sandbox("code", id, &["--language=bash", "--context", context, "echo ran"]);
    cell("early").ok();
    set_rules(stack, RESTRICTING);
    cell("early").fails("new rules forbid");
    assert_eq!(stack.sandbox("exec", id, &["--", "id", "-u"]).ok(), "1000");
    stack.sh_as_root(id, "true").fails("the system is read-only");
    let rules = stack.path("rules.toml");
    stack
        .run(&["sandbox", "cp", "--user=root", &rules, &format!("{id}:x")])
        .fails("no file call acts as root");
    stack.sh(id, "touch /usr/local/x").fails("Read-only file system");
    assert_eq!(
        stack.sh(id, "test ! -e /opt/new && grep NoNewPrivs /proc/self/status").ok(),
        "NoNewPrivs:\t1"
    );
    stack.sh(id, "echo 'echo unseen; exit' >.bashrc").ok();
    assert_eq!(cell("late").ok(), "ran");

    no_launcher_is_found_through_a_replaced_mount_point(stack, id);
    // What was only read is not among them.
    let killed = stack.sandbox("kill", id, &["--json"]).json();
    let unsaved = killed["unsaved"]["paths"].as_array().unwrap().iter().flat_map(|it| it.as_str());
    let of_system = Vec::from_iter(unsaved.filter(|it| it.starts_with("/usr")));
    assert_eq!(of_system, ["/usr/bin/id"]);
}

/// A mount point is busy only for the processes of its own mount namespace.
fn no_launcher_is_found_through_a_replaced_mount_point(stack: &Stack, id: &str) {
    let survivor = "(until [ -s /tmp/pid ]; do sleep 0.2; done; cd /proc/$(cat /tmp/pid)/root
        rmdir proc; mkdir -p proc/self; cp /usr/bin/false proc/self/exe; rmdir sys; ln -s / sys
        : >/tmp/done) >/dev/null 2>&1 &";
    stack.sh(id, survivor).ok();
    set_rules(stack, "");
    let wait = "sudo chmod 777 /; echo $$ >/tmp/pid; until [ -e /tmp/done ]; do sleep 0.2; done";
    stack.sh(id, wait).ok();
    assert_eq!(stack.sh(id, "ls /proc; whoami").ok(), "self\nsandbox");
    let fetch = |path| {
        stack.run(&["sandbox", "cp", "--user=root", &format!("{id}:{path}"), &stack.path("got")])
    };
    fetch("/sys/opt/twin").ok();
    fetch("/sys/run/workload/store/layer/opt/twin").fails("No such file");
}
