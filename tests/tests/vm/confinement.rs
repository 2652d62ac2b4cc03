//! What no process of the workload can do, even as its root.

use sealroom_tests::Stack;

/// Each must fail. The script prints those that do not.
const FORBIDDEN: [&str; 21] = [
    // The pause process, which holds the namespaces.
    "cat /proc/1/environ",
    "ls /proc/1/root/",
    "ls /proc/1/fd/",
    "cat /proc/1/fd/*",
    "kill -0 1",
    // The attester's devices and folders.
    "ls /run/devices",
    "ls /run/workload",
    "ls /sys/kernel/config/tsm",
    "mknod /tmp/disk b 254 0",
    // What the attester publishes.
    "rm /run/secrets/key",
    "echo >/run/secrets/key",
    "chmod 666 /run/secrets/key",
    "rm /run/sealroom/identity",
    "echo >>/run/trust/bundle.pem",
    "mv /run/secrets /run/moved",
    "mv /proc /moved",
    // The kernel.
    "echo 0 >/sys/fs/cgroup/cgroup.procs",
    "echo max >/sys/fs/cgroup/workload/memory.max",
    "echo 1 >/proc/sys/kernel/sysrq",
    "echo 9 >/proc/sys/user/max_user_namespaces",
    "echo -1000 >/proc/self/oom_score_adj",
];

/// Prints each call that does not fail as expected.
const CALLS: &str = r#"
import ctypes, errno, fcntl, os, socket, struct
libc = ctypes.CDLL(None, use_errno=True)
def refused(name, call, expected=errno.EPERM):
    try:
        found = ctypes.get_errno() if call() == -1 else 0
    except OSError as error:
        found = error.errno
    if found != expected:
        print(name, found)
own = lambda kind: os.open('/proc/self/ns/' + kind, 0)
refused('x32', lambda: libc.syscall(0x40000027))
refused('splice', lambda: os.splice(os.open('/etc/passwd', 0), 1, 1), errno.EINVAL)
pair = socket.socketpair()
refused('sendfile', lambda: os.sendfile(1, pair[0].fileno(), None, 1), errno.EINVAL)
for stream in [pair[0].fileno(), os.pipe()[0], *os.openpty()]:
    refused('sendfile from a stream', lambda: os.sendfile(1, stream, 0, 1), errno.ESPIPE)
assert os.sendfile(pair[0].fileno(), os.open('/etc/passwd', 0), 0, 4) == len(pair[1].recv(4))
refused('unshare', lambda: libc.unshare(0))
refused('setns', lambda: libc.setns(own('user'), 0))
refused('other mounts', lambda: libc.setns(own('mnt'), 0x20000))
refused('new mounts', lambda: libc.syscall(56, 0x20011, 0, 0, 0, 0))
refused('new users', lambda: libc.syscall(56, 0x10000011, 0, 0, 0, 0), errno.ENOSPC)
refused('mount', lambda: libc.mount(b'none', b'/tmp', b'tmpfs', 0, None))
refused('trace', lambda: libc.ptrace(0x4206, 1, 0, 0))
refused('clock', lambda: libc.clock_settime(0, struct.pack('qq', 2**31, 0)))
refused('host name', lambda: socket.sethostname('other'))
refused('raw socket', lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, 6))
refused('loopback down', lambda: fcntl.ioctl(socket.socket().detach(), 0x8914, struct.pack('40s', b'lo')))
refused("the proxy's user", lambda: os.setuid(2000000002), errno.EINVAL)
refused('overlay marks', lambda: os.setxattr('/tmp', 'trusted.overlay.opaque', b'y'))
"#;

/// The sandbox has the secret `key`.
pub(crate) fn holds_for_the_user_and_for_root(stack: &Stack, id: &str) {
    for (user, ids, capabilities) in [("sandbox", "1000", "00000000"), ("root", "0", "a00825fb")] {
        let run = |command: &[&str]| {
            stack.sandbox("exec", id, &[&["--user", user, "--"], command].concat()).ok()
        };
        let sh = |script: &str| run(&["sh", "-c", script]);
        assert_eq!(
            sh("id -u; id -g; pwd; ls /sys/class/net; ls /proc/self/fd"),
            format!("{ids}\n{ids}\n/workspace\nlo\n0\n1\n2\n3")
        );
        let status = sh("cat /proc/self/status /proc/self/uid_map /proc/self/mounts");
        for expected in [
            &format!("CapEff:\t00000000{capabilities}"),
            "CapBnd:\t00000000a00825fb",
            "Seccomp:\t2",
            "0 2000000001          1",
        ] {
            assert!(status.contains(expected), "{expected} in {status}");
        }
        assert!(!status.contains("devtmpfs") && !status.contains("configfs"), "{status}");
        // These are the fixed numbers of the kernel's first namespaces, which the attester is in.
        let namespaces = sh("cd /proc/self/ns; readlink pid ipc uts user");
        let first = ["4026531836", "4026531839", "4026531838", "4026531837"];
        assert!(first.iter().all(|first| !namespaces.contains(first)), "{namespaces}");

        let attempts = FORBIDDEN.map(|it| format!("! ({it}) >/dev/null 2>&1 || echo '{it}'"));
        assert_eq!(sh(&attempts.join("\n")), "", "{user}");
        assert_eq!(run(&["python3", "-c", CALLS]), "", "{user}");
    }
    stack.sh(id, "touch /usr/x").fails("Permission denied");
    stack
        .sandbox("exec", id, &["--user", "nobody", "--", "cat", "/run/secrets/key"])
        .fails("denied");
}
