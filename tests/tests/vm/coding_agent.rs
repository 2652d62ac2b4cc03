//! A coding agent's working day, typed as a model would type it, against mirrors on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;

use sealroom_tests::{Mirror, Stack, built};

use crate::system::script;
use crate::workspaces::open;

const PROJECT: [(&str, &str); 3] = [
    ("Makefile", "answer: answer.o\n"),
    (
        "answer.c",
        "#include <stdio.h>\n#include <dose.h>\nint main(void) { printf(\"%d\", DOSE); }\n",
    ),
    (
        "test_answer.py",
        "import subprocess, units\ndef test_it(): assert units.mg(subprocess.check_output('./answer')) == '42 mg'\n",
    ),
];
const HEADERS: [(&str, &str); 2] = [
    ("usr/include/dose.h", "#define DOSE 42\n"),
    (
        "DEBIAN/postinst",
        "#!/bin/sh\nset -e\nuseradd --system dose\ninstall -d -o dose /var/lib/dose\n",
    ),
];
const BUILD_AND_TEST: &str =
    "cd ~/app && make -Bs && pytest -q | grep -o '1 passed' && stat -c %U /var/lib/dose";

#[test]
fn an_agent_installs_builds_tests_and_serves_and_finds_its_packages_after_a_pause() {
    let stack = &Stack::up();
    let (secure, plain) = (Mirror::https(), Mirror::http());
    secure.publish("git", "app", &PROJECT);
    secure.publish("pypi", "units", &[("units.py", "def mg(text): return f'{int(text)} mg'\n")]);
    plain.publish("apt", "libdose-dev", &HEADERS);
    let image = format!("--image={}", built("images/compiler").display());
    let flags = [secure.flags(&["git", "pypi"]), plain.flags(&["apt"]), vec![image]].concat();
    let flags = flags.iter().map(String::as_str);
    stack.run(&Vec::from_iter(["workload", "create", "work"].into_iter().chain(flags))).ok();
    let types = |id: &str, line: &str| {
        let (code, output) = script(stack, id, line);
        assert_eq!(code, 0, "{line}: {output}");
        output
    };

    let id = &open(stack, &[]).ok();
    types(id, &format!("git clone {}app.git", secure.url("git")));
    assert_eq!(script(stack, id, "make -C app &>/dev/null").0, 2, "a header is missing");
    types(id, "sudo apt-get update && sudo apt-get install -y libdose-dev");
    types(id, "pip install units");
    assert_eq!(types(id, BUILD_AND_TEST), "1 passed\ndose\n");

    assert_eq!(script(stack, id, "curl localhost:8124").0, 7, "nothing listens yet");
    types(id, "cd app; nohup python -m http.server 8124 &>/tmp/server.log &");
    let wait = "until curl -s 0.0.0.0:8124/Makefile; do sleep 0.5; done";
    assert_eq!(types(id, wait), PROJECT[0].1);
    let mut forwarding = stack.start(&["sandbox", "forward", id, "8124", "--local", "0"]);
    let mut browser = TcpStream::connect(forwarding.first_line()).unwrap();
    let mut page = String::new();
    browser.write_all(b"GET /Makefile HTTP/1.0\r\n\r\n").unwrap();
    browser.read_to_string(&mut page).unwrap();
    assert!(page.ends_with(PROJECT[0].1), "{page}");
    stack.sandbox("pause", id, &[]).ok();

    drop((secure, plain));
    let id = &open(stack, &[]).ok();
    assert_eq!(types(id, BUILD_AND_TEST), "1 passed\ndose\n");
    let state = "dpkg-query -Wf '${Status}' libdose-dev && sudo dpkg -r libdose-dev >/dev/null";
    assert_eq!(types(id, state), "install ok installed");
    types(id, "[[ ! -e /usr/include/dose.h ]]");
}
