//! Many sandboxes, one after another, leave nothing behind.

use sealroom_tests::{Stack, eventually, files_under, in_ci_or_soak};

#[test]
fn rounds_leave_no_process_descriptor_or_file() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let daemons = ["sealroom-hostd", "sealroom-verifier"].map(|name| stack.only(name));
    let resources = || {
        let children = |pid: u32| {
            let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
            tasks
                .flat_map(|task| std::fs::read_to_string(task.path().join("children")))
                .collect::<String>()
        };
        // `run` returns while hostd is still stopping the VM.
        stack.await_vms("held", 0);
        assert_eq!(daemons.map(children), ["", ""]);
        // The verifier's pool of database connections grows to a bound of its own.
        let counts = |entry: &std::fs::DirEntry| {
            entry.path().read_link().is_ok_and(|it| !it.to_string_lossy().contains("verifier.db"))
        };
        let descriptors = daemons.map(|pid| {
            std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten().filter(counts).count()
        });
        let entries = stack.state().join("hostd/vms").read_dir().unwrap().count();
        [
            stack.processes("").len(),
            descriptors[0],
            descriptors[1],
            entries,
            files_under(&stack.state().join("hostd")).len(),
        ]
    };
    let round = || {
        assert_eq!(
            stack.run(&["run", "--workload", "work", "--", "cat", "/run/secrets/key"]).ok(),
            "value"
        )
    };
    round();
    eventually("the usage is saved", || {
        stack.state().join("hostd/usage.json").exists().then_some(())
    });
    let before = resources();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..in_ci_or_soak(1, 100)).for_each(|_| round()));
        }
    });
    eventually("no more is held than before", || {
        resources().iter().zip(before).all(|(now, before)| *now <= before).then_some(())
    });
}
