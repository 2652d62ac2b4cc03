//! A service that throttles, hangs or is gone, and callers that flood.
//!
//! A `Scene` is a fake key service, one chip and a cache. `bare` appraises that chip's report with
//! no certificate supplied.

use std::thread;
use std::time::Duration;

use sealroom_appraisal::Report;
use sealroom_fake_kds::{Reply, vcek_path};
use sealroom_kds::Rate;

use crate::scene::{DAY, Scene};

fn made_up(scene: &Scene, chip: u8) -> Report {
    let mut bytes = *scene.report().as_bytes();
    bytes[0x1a0] = chip;
    Report::parse(&bytes).unwrap()
}

#[test]
fn fifty_launches_on_one_throttled_chip_share_one_lookup_that_outlives_a_restart() {
    let mut scene = Scene::new();
    scene.limits.remember = DAY;
    let path = vcek_path(&scene.model);
    let report = scene.report();
    scene.kds.queue(&path, Reply::Status(429, String::new()));
    scene.kds.queue(&path, Reply::Status(429, "Retry-After: 0\r\n".into()));
    scene.kds.queue(&path, Reply::Body(scene.chip.leaf_der().to_vec()));
    scene.kds.serve(&path, Reply::Status(429, "Retry-After: 0\r\n".into()));
    // Two clients share nothing but the folder, as two processes do.
    let clients = [scene.online(), scene.online()];
    thread::scope(|scope| {
        for client in clients.iter().cycle().take(50) {
            scope.spawn(|| scene.appraise(client, &report, &[]).is_genuine());
        }
    });
    assert_eq!(scene.kds.count(&path), 3);
    assert_eq!(scene.kds.requests().len(), 5, "{:?}", scene.kds.requests());
    scene.bare(&scene.offline()).is_genuine();
}

#[test]
fn a_pause_that_passes_the_deadline_fails_at_once_and_is_still_kept() {
    let mut scene = Scene::new();
    scene.limits.lookup = Duration::from_secs(600);
    let client = scene.online();
    let path = vcek_path(&scene.model);
    scene.kds.queue(&path, Reply::Status(429, "Retry-After: 900\r\n".into()));
    for _ in 0..2 {
        scene.bare(&client).is(None, "a pause of 900 s (HTTP 429)");
    }
    assert_eq!(scene.kds.count(&path), 1);
}

#[test]
fn a_hung_request_holds_up_no_other_chip() {
    let scene = Scene::new();
    let client = scene.online();
    let path = vcek_path(&scene.model);
    let (_, other) = scene.sibling(|model| model.chip_id[0] = 1);
    scene.kds.queue(&path, Reply::Hang);
    thread::scope(|scope| {
        let hung = scope.spawn(|| scene.bare(&client));
        scene.kds.wait_for(&path);
        let appraised = scene.appraise(&client, &other, &[]);
        let was_hung = !hung.is_finished();
        scene.kds.release();
        appraised.is_genuine();
        assert!(was_hung);
        hung.join().unwrap().is_genuine();
    });
}

#[test]
fn a_request_that_is_never_answered_ends_at_its_deadline() {
    let mut scene = Scene::new();
    scene.limits.request = Duration::from_millis(50);
    scene.kds.serve(&vcek_path(&scene.model), Reply::Hang);
    scene.bare(&scene.online()).is(None, "no answer in time");
}

#[test]
fn made_up_chips_are_asked_for_once_at_a_bounded_rate_and_leave_no_file() {
    let mut scene = Scene::new();
    scene.bare(&scene.online()).is_genuine();
    let before = scene.kds.requests().len();
    let files = scene.cached("").len();
    scene.limits.remember = DAY;
    scene.limits.rate = Some(Rate { burst: 3, interval: DAY });
    let client = scene.online();
    for chip in [1, 1, 2, 2, 3] {
        scene.appraise(&client, &made_up(&scene, chip), &[]).is(None, "HTTP 404");
    }
    scene.appraise(&client, &made_up(&scene, 4), &[]).is(None, "too many lookups");
    scene.bare(&client).is_genuine();
    assert_eq!((scene.kds.requests().len(), scene.cached("").len()), (before + 3, files));
}
