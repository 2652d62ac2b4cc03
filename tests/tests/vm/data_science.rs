//! The data-science image, whose wheels have native code and commands of their own.

use sealroom_sdk::Code;
use sealroom_tests::{Stack, built};

use crate::scenarios::each_of;

#[test]
fn pandas_runs_in_a_sandbox() {
    // The image is large, and an emulated guest imports pandas slowly.
    let stack = Stack::up().slow();
    let image = built("images/data-science");
    stack.run(&["workload", "create", "work", "--image", image.to_str().unwrap()]).ok();
    let id = stack.create("work").ok();
    each_of(scenarios![
        wheels_and_their_commands_work(&stack, &id),
        crate::python::a_context_keeps_its_state(&stack, &id),
    ]);
}

fn wheels_and_their_commands_work(stack: &Stack, id: &str) {
    let sum = "python3 -c 'import pandas, scipy; print(pandas.Series([20, 22]).sum())'";
    assert_eq!(stack.sh(id, sum).ok(), "42");
    assert!(stack.sh(id, "numpy-config --cflags").ok().starts_with("-I/usr/local/lib/python3"));
}

#[test]
fn the_first_cell_gets_a_preloaded_interpreter_unless_a_new_one_would_differ() {
    // Only an interpreter that waited has modules among its arguments.
    const IS_PRELOADED: &str = "import pandas, sys; sys.orig_argv[-1] == 'pandas'";
    const INTERPRETERS: &str = "pgrep --count python3 || true";
    let stack = Stack::warm().slow();
    let image = built("images/data-science");
    stack.run(&["workload", "create", "work", "--image", image.to_str().unwrap()]).ok();
    stack.pipe(b"value", &["secret", "put", "key", "--workload", "work", "--env", "KEY"]).ok();
    let install = "cd /usr/local/lib/python3*/dist-packages && echo 'x = 42' >added.py";
    let run = ["run", "--workload", "work", "--workspace", "notes", "--user", "root", "--"];
    stack.run(&[&run[..], &["sh", "-c", install]].concat()).ok();
    let with_warm_guest = |flags: &[&str], check: &dyn Fn(&str)| {
        stack.await_idle_pool(1);
        let id = stack.run(&[&["sandbox", "create", "--workload", "work"], flags].concat()).ok();
        check(&id);
        stack.sandbox("kill", &id, &[]).ok();
    };
    let python = |id: &str, code: &str| stack.sandbox("python", id, &[code]).ok();

    with_warm_guest(&[], &|id| {
        let code = Code::new(
            "import os, pandas, sys; print(sys.orig_argv[-1] == 'pandas', os.getenv('KEY'), os.getenv('A'))",
        );
        let mut printed = Vec::new();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let sandbox = crate::client(&stack).connect(id.parse().unwrap()).await.unwrap();
            let code = code.context_env("A", "a");
            sandbox.run_code(&code, &mut printed, tokio::io::sink()).await.unwrap();
        });
        assert_eq!(String::from_utf8(printed).unwrap(), "True value a\n");
    });
    with_warm_guest(&[], &|id| {
        assert_eq!(stack.sh_as_root(id, &format!("touch /etc/changed; {INTERPRETERS}")).ok(), "1");
        assert_eq!(python(id, IS_PRELOADED), "False");
    });
    with_warm_guest(&["--workspace", "notes"], &|id| {
        assert_eq!(stack.sh(id, INTERPRETERS).ok(), "0");
        assert_eq!(python(id, "import added; added.x"), "42");
    });

    // Rules that restrict commands end it, whether they come after the claim or before.
    let rules = stack.path("rules.toml");
    let text = "version = 1
        [[commands.rule]]\nstarts_with = ['rm']\naction = 'deny'
        [[commands.rule]]\nstarts_with = ['python3']\naction = 'allow'";
    std::fs::write(&rules, text).unwrap();
    with_warm_guest(&[], &|id| {
        stack.run(&["workload", "update", "work", "--rules", &rules]).ok();
        assert_eq!(python(id, IS_PRELOADED), "False");
    });
    with_warm_guest(&[], &|id| {
        assert_eq!(stack.sandbox("exec", id, &["--", "pgrep", "python3"]).code, Some(1));
    });
}
