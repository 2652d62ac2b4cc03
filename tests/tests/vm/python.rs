//! Contexts: interpreters that keep their variables between cells. `data_science.rs` runs the first scenario in its
//! sandbox.

use sealroom_tests::{Stack, built, in_ci_or_soak};

pub(crate) fn a_context_keeps_its_state(stack: &Stack, id: &str) {
    let python = |arguments: &[&str]| stack.sandbox("python", id, arguments);
    assert_eq!(
        python(&["x = 20; print('set'); import os; os.system('echo child')"]).ok(),
        "set\nchild\n0"
    );
    assert_eq!(
        stack.pipe("\u{feff}y = 22\r\nx + y\r\n".as_bytes(), &["sandbox", "python", id]).ok(),
        "42"
    );
    python(&["--context", "other", "x"]).fails("NameError");
    let failed = python(&["--json", "1 / 0"]);
    let report: serde_json::Value = serde_json::from_slice(&failed.stdout).unwrap();
    assert_eq!((failed.code, &report["error"]["name"]), (Some(1), &"ZeroDivisionError".into()));

    assert_eq!(python(&["--timeout", "1", "while True: pass"]).code, Some(124));
    assert_eq!(python(&["x"]).ok(), "20", "an interrupt keeps the variables");
    python(&["--context", "other", "import os; os._exit(3)"]).fails("its variables are lost");

    let bash = |code| stack.sandbox("code", id, &["--language", "bash", "--env", "A=a", code]);
    bash("kept=$A; exit 3").fails("exit code 3");
    assert_eq!(bash("echo $kept").ok(), "a");
    let shown = python(&["--json", "import pandas; pandas.DataFrame({'mg': [x, None]})"]).json();
    assert_eq!(
        shown["results"][0]["application/vnd.sealroom.table+json"],
        serde_json::json!({ "mg": [20.0, null] })
    );

    // Importing matplotlib takes an emulated guest half a minute.
    let plot = in_ci_or_soak(
        r"type('Image', (), {'_repr_png_': lambda _: b'\x89PNG'})()",
        "import matplotlib.pyplot as plt; plt.plot([1, x]); plt.show(); plt.close()",
    );
    python(&["--images", &stack.path("images"), plot]).ok();
    let [image] = sealroom_tests::files_under(&stack.folder().join("images")).try_into().unwrap();
    assert!(std::fs::read(image).unwrap().starts_with(b"\x89PNG"));
    python(&["--reset", "x"]).fails("NameError");
}

#[test]
#[ignore = "the image takes minutes to build, so `make soak` runs it; `tests/cells` runs Node in `make test`"]
fn javascript_cells_keep_their_state() {
    let stack = Stack::up().slow();
    let image = built("images/coding");
    stack.run(&["workload", "create", "work", "--image", image.to_str().unwrap()]).ok();
    let id = stack.create("work").ok();
    let run = |arguments: &[&str]| {
        stack.sandbox("code", &id, &[&["--language", "javascript"], arguments].concat())
    };
    run(&["import { sep } from 'node:path'; const x = await 6"]).ok();
    assert_eq!(run(&["--timeout", "1", "while (true);"]).code, Some(124));
    assert_eq!(run(&["console.log(sep); x * 7"]).ok(), "/\n42");
}
