//! The host keeps a connection alive, but never sends what the other end waits for.

use std::fs;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use sealroom_sdk::{JobInputs, JobState, LaunchOptions, Sandbox};
use sealroom_tests::hostile::{Fault, HostBehaviour, Route, Sender, Tamper};
use sealroom_tests::{Run, Stack, built, default_timeout, eventually};
use tokio::net::UnixListener;
use tokio::sync::Notify;

use super::{client_of, report};
use crate::{audit, stored};

/// One test covers both stalls, since a client checks its sandbox at the verifier only every 30 s.
#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_pause_and_a_stalled_upload_end_with_their_sandboxes() {
    let stack = Stack::up();
    let image = built("images/example-job");
    stack.workload("work", "value");
    stack.run(&["workload", "create", "study", "--image", image.to_str().unwrap()]).ok();
    let owner = crate::client(&stack);
    let mut options = LaunchOptions::default();
    options.job = true;
    let job = owner.create_sandbox(&"study".parse().unwrap(), &options).await.unwrap();
    let id = crate::workspaces::open(&stack, &[]).ok().parse().unwrap();

    let storage = UnixListener::bind(stack.path("socket")).unwrap();
    fs::rename(stack.path("socket"), stack.path("state/hostd/vms/hostd.sock")).unwrap();
    // An input that has become a pipe stalls its upload, as a guest's frozen disk would.
    let input = stack.path("in/file");
    fs::create_dir(stack.path("in")).and_then(|()| fs::write(&input, "")).unwrap();
    let inputs = JobInputs::of(stack.path("in").as_ref()).unwrap();
    fs::remove_file(&input).unwrap();
    Run::start(Command::new("mkfifo").arg(&input), b"").finish().ok();
    let mut writer = fs::File::options().read(true).write(true).open(&input).unwrap();
    writer.write_all(b"x").unwrap();

    let has_begun = Notify::new();
    let kill_once_stalled = async {
        let (_unanswered, ()) = tokio::join!(storage.accept(), has_begun.notified());
        let pretending = client_of(HostBehaviour::default(), &stack).await;
        tokio::try_join!(pretending.kill(id), pretending.kill(job.id())).unwrap();
        tokio::time::sleep(default_timeout()).await;
    };
    let upload = owner.jobs().start(&job, &inputs, |_| has_begun.notify_one());
    let (paused, started) = tokio::select! {
        ended = async { tokio::join!(owner.pause(id), upload) } => ended,
        () = kill_once_stalled => panic!("a call outlives its sandbox"),
    };
    let paused = paused.unwrap_err().to_string();
    let started = started.unwrap_err().to_string();
    assert!(paused.contains("was killed") && started.contains("was killed"), "{paused}\n{started}");
    report("stalling a pause", paused);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make soak` runs it; the stalled pause above is the case for `make test`"]
async fn a_wait_for_stalled_storage_ends_with_the_sandbox() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let flags = ["--workload", "work", "--workspace", "notes"];
    stack.run(&[&["run"], &flags[..], &["--", "sh", "-c", "seq 9999 >file"]].concat()).ok();
    // Whoever opens a pipe waits for its writer. The head (the object that lists the workspace's other objects)
    // stays, since the client asks for it first.
    let mut objects = stored(&stack);
    objects.retain(|path| !fs::read(path).unwrap().starts_with(b"sealroom-seal/2"));
    objects.iter().try_for_each(fs::remove_file).unwrap();
    Run::start(Command::new("mkfifo").args(&objects), b"").finish().ok();

    let opened = audit(&stack, "workspace_opened").len();
    let creating = stack.start(&[&["sandbox", "create"], &flags[..]].concat());
    let record = eventually("the guest has the workspace's key", || {
        audit(&stack, "workspace_opened").into_iter().nth(opened)
    });
    let id = record["appraisal"]["sandbox"].as_str().unwrap().parse().unwrap();
    client_of(HostBehaviour::default(), &stack).await.kill(id).await.unwrap();
    report("stalling a workspace", creating.finish().fails("was killed"));
    for pipe in objects {
        let _writer = fs::File::options().read(true).write(true).open(&pipe).unwrap();
        fs::remove_file(pipe).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_receipt_is_dated_without_the_verifier() {
    let stack = Stack::up();
    let image = built("images/example-job");
    let verifier = stack.verifier_address("guests");
    let route = Route::to(&verifier).await;
    // Full storage has the guest sign its receipt again and again.
    let _hostd = stack.restart_hostd(Signal::TERM, |config| {
        config
            .replace(&verifier, &route.address)
            .replace("[[tenant]]", "[[tenant]]\nmax_stored_mib = 0")
    });
    stack.run(&["workload", "create", "study", "--image", image.to_str().unwrap()]).ok();
    fs::create_dir(stack.path("in")).unwrap();
    let id =
        stack.run(&["job", "submit", "--workload", "study", "--input", &stack.path("in")]).ok();
    // Nobody is admitted once the route is cut.
    let job = crate::client(&stack).connect(id.parse().unwrap()).await.unwrap();
    await_problem(&job, "storage is full").await;

    route.change(&verifier, Some(Tamper::new(Fault::Cut, Sender::Callee).arm()));
    await_problem(&job, "no answer from the verifier").await;
    report("withholding a receipt's date", "the job waits, and says why");
}

/// Waits until a job that still runs gives `cause` as the reason why it cannot finish.
async fn await_problem(job: &Sandbox, cause: &str) {
    let start = Instant::now();
    loop {
        let state = job.job_status(u64::MAX).await.unwrap().state;
        if matches!(&state, JobState::Running { problem: Some(it), .. } if it.contains(cause)) {
            return;
        }
        let may_yet =
            matches!(state, JobState::Running { .. }) && start.elapsed() < default_timeout();
        assert!(may_yet, "expected {cause:?}, found {state:?}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
