//! Which guests may enrol (attest for the first time) and keep running. An *unfit* guest has
//! genuine evidence that fails the policy.

use std::time::Duration;

use sealroom_identity::{Role, SandboxId};
use sealroom_util::EvidenceKind;

use super::scene::{Scene, Vm, refused};
use crate::access::{Action, GuestConnection};
use crate::error::Error;
use crate::installation::Evidence;

/// Asserts that the guest can neither enrol nor admit a client.
#[track_caller]
fn stopped(scene: &Scene, guest: &GuestConnection, kind: fn(String) -> Error, cause: &str) {
    refused(scene.verifier.enrol(guest, scene.now), kind, cause);
    refused(scene.admit(guest, &scene.user), kind, cause);
}

fn refusals(scene: &Scene, workload: &str, id: SandboxId) -> Result<Vec<String>, Error> {
    let checks =
        scene.verifier.refusal(&scene.owner.caller, &workload.parse().unwrap(), id, scene.now)?;
    Ok(checks.into_iter().map(|check| check.name).collect())
}

#[test]
fn enrolment_certifies_the_attested_key_for_a_short_while() {
    let scene = Scene::new();
    let vm = scene.vm("job");
    let enrolled = scene.verifier.enrol(&scene.connect(&vm).unwrap(), scene.now).unwrap();
    let chain = scene.verifier.anchor.check(&enrolled.certificates, Role::Attester).unwrap();
    let certified = chain.at(scene.now).unwrap();
    assert_eq!(certified.key(), vm.key.public());
    assert_eq!(certified.label().name, vm.id().to_string());
    assert!(certified.label().non_confidential);
    assert_eq!(certified.until().since(scene.now), Duration::from_secs(900));
}

#[test]
fn a_genuine_but_unfit_guest_is_refused_and_its_client_can_learn_why() {
    let scene = Scene::new();
    scene.define("other", |_| {}).unwrap();
    let [mut other_image, mut debuggable] = ["job"; 2].map(|name| scene.vm(name));
    other_image.launch.measurement = [2; 48];
    debuggable.launch.policy |= 1 << 19;
    for (vm, check) in [(other_image, "measurement"), (debuggable, "debug")] {
        // The guest is told the check's name, but not the value that the policy expects.
        let error = scene.connect(&vm).map(drop).unwrap_err();
        assert!(
            matches!(error, Error::GuestRefused(text) if text == format!("failed checks: {check}"))
        );
        assert_eq!(refusals(&scene, "job", vm.id()).unwrap(), [check]);
        refused(refusals(&scene, "other", vm.id()), Error::NotFound, "no refusal");
    }
    let unknown = scene.vm("undefined");
    refused(scene.connect(&unknown), Error::GuestRefused, "host_data");
    assert!(refusals(&scene, "job", unknown.id()).unwrap().contains(&"host_data".to_owned()));
}

#[test]
fn a_written_policy_cannot_skip_the_image_or_the_binding() {
    let scene = Scene::new();
    let policy =
        "version = 1\n[guest]\nmeasurement = 'skip'\nreport_data = 'skip'\ndebug = 'allowed'";
    scene.define("job", |job| job.policy = Some(policy.into())).unwrap();
    let mut vm = scene.vm("job");
    vm.launch.policy |= 1 << 19;
    let guest = scene.enrol(&vm).unwrap();
    let checks = scene.verifier.sandbox(&scene.owner.caller, vm.id(), scene.now).unwrap().1;
    for name in ["measurement", "host_data", "report_data"] {
        let check = checks.iter().find(|check| check.name == name).unwrap();
        assert_eq!(check.outcome, sealroom_appraisal::Outcome::Passed, "{name}");
    }
    scene.define("job", |_| {}).unwrap();
    stopped(&scene, &guest, Error::GuestRefused, "debug");
}

#[test]
fn evidence_that_is_not_known_to_be_genuine_leaves_nothing_on_disk() {
    let scene = Scene::new();
    for workload in ["job", "undefined"] {
        let forged = Vm { tamper: |report| report[0x140] ^= 1, ..scene.vm(workload) };
        let unendorsed = Vm { endorsements: Vec::new(), ..scene.vm(workload) };
        for (vm, check) in [(forged, "signature"), (unendorsed, "chain")] {
            refused(scene.connect(&vm), Error::GuestRefused, check);
        }
    }
    assert!(scene.column::<String>("SELECT sandbox FROM refusals").is_empty());
    assert_eq!(scene.events(), ["workload_defined"]);
}

#[test]
fn a_hardware_domain_takes_no_simulated_evidence() {
    let scene = Scene::initialise("example.org", Evidence::Amd);
    let vm = scene.vm("job");
    refused(scene.connect(&vm), Error::GuestRefused, "failed checks");
    refused(refusals(&scene, "job", vm.id()), Error::NotFound, "no refusal");
}

#[test]
fn only_the_latest_refusals_are_kept() {
    let scene = Scene::new();
    let id = |index: u128| SandboxId::from_bytes(index.to_be_bytes());
    let flood = scene.verifier.store.write(scene.now, |tx| {
        (0..=1000).try_for_each(|index| tx.refusals().remember(id(index), None, &[]))
    });
    flood.unwrap();
    assert_eq!(scene.column::<u32>("SELECT count(*) FROM refusals"), [1000]);
    refused(refusals(&scene, "job", id(0)), Error::NotFound, "no refusal");
    refusals(&scene, "job", id(1)).unwrap();
}

#[test]
fn an_id_stays_with_its_first_key_and_workload() {
    let scene = Scene::new();
    scene.define("other", |_| {}).unwrap();
    let (vm, _) = scene.claimed();
    let outsider = scene.vm("other");
    let mut other_key = vm.clone();
    let mut other_workload = vm.clone();
    other_key.key = outsider.key;
    other_workload.launch.host_data = outsider.launch.host_data;
    for double in [other_key, other_workload] {
        stopped(&scene, &scene.connect(&double).unwrap(), Error::GuestRefused, "another attester");
    }
    scene.admit(&scene.enrol(&vm).unwrap(), &scene.user).unwrap();
}

#[test]
fn a_killed_guest_stops_on_old_and_new_connections() {
    let scene = Scene::new();
    let (vm, guest) = scene.claimed();
    let (_, neighbour) = scene.claimed();
    assert!(scene.revoke(&vm).unwrap().revoked);
    for guest in [guest, scene.connect(&vm).unwrap()] {
        stopped(&scene, &guest, Error::GuestRefused, "was killed");
    }
    scene.admit(&neighbour, &scene.user).unwrap();
}

#[test]
fn a_guest_stops_when_its_claimant_loses_the_workload() {
    let scene = Scene::new();
    let (vm, guest) = scene.claimed();
    scene.admit(&guest, &scene.user).unwrap();
    scene.define("job", |job| job.clients.clear()).unwrap();
    stopped(&scene, &guest, Error::GuestRefused, "may no longer use");
    let claimant = &scene.user.caller;
    let now = scene.now;
    let enter = |tx: &crate::store::Tx<'_>| {
        claimant.authorise(tx, Action::Enter(&tx.sandboxes().get(vm.id())?)).map(drop)
    };
    refused(scene.verifier.store.read(now, enter), Error::Denied, "may not enter");
}

#[test]
fn old_evidence_must_be_shown_afresh() {
    let mut scene = Scene::new();
    let (vm, guest) = scene.claimed();
    scene.wait(600);
    scene.admit(&guest, &scene.user).unwrap();
    scene.wait(1);
    stopped(&scene, &guest, |_| Error::Stale, "attest again");
    scene.admit(&scene.enrol(&vm).unwrap(), &scene.user).unwrap();
}

#[test]
fn renewing_does_not_extend_the_wait_for_a_claim() {
    let mut scene = Scene::new();
    let vm = scene.vm("job");
    scene.enrol(&vm).unwrap();
    scene.wait(600);
    let guest = scene.enrol(&vm).unwrap();
    scene.wait(1);
    stopped(&scene, &guest, Error::GuestRefused, "nobody claimed");
}

#[test]
fn each_call_is_checked_against_the_current_policy() {
    let scene = Scene::new();
    let (_, guest) = scene.claimed();
    let other_chips = format!("version = 1\nplatform.chip_id = '{}'", "ab".repeat(64));
    scene.define("job", |job| job.policy = Some(other_chips)).unwrap();
    stopped(&scene, &guest, Error::GuestRefused, "chip_id");
    scene.define("job", |_| {}).unwrap();
    scene.admit(&guest, &scene.user).unwrap();
}

#[test]
fn a_damaged_record_is_a_fault_and_never_an_absence() {
    for damage in [
        "UPDATE sandboxes SET measurement = ''",
        "UPDATE sandboxes SET claimant = ''",
        "UPDATE workloads SET definition = '{}'",
        "UPDATE workloads SET definition = replace(definition, '\"policy\":null', '\"policy\":\"version = 9\"')",
    ] {
        let scene = Scene::new();
        let (_, guest) = scene.claimed();
        scene.execute(damage);
        stopped(&scene, &guest, Error::Internal, "");
    }
}

#[test]
fn a_bring_up_domain_is_marked_and_takes_no_simulated_evidence() {
    let scene = Scene::initialise("example.org", Evidence::BringUp);
    assert!(scene.verifier.anchor.non_confidential);
    assert_eq!(scene.verifier.appraiser.roots().evidence_kind(), EvidenceKind::BringUp);
    refused(scene.connect(&scene.vm("job")), Error::GuestRefused, "chain");
}

#[test]
fn no_guest_of_an_earlier_revision_starts_but_one_that_runs_goes_on() {
    let scene = Scene::new();
    let vm = scene.vm("job");
    let new = scene.connect(&vm).unwrap();
    let check = |guest: &_, revision, has_begun| {
        scene.verifier.require_revision(guest, "Admit", revision, has_begun, scene.now)
    };
    let is_too_old = |outcome| refused(outcome, Error::GuestRefused, "sealroom image build");
    is_too_old(check(&new, 0, true));
    assert_eq!(scene.events().last().unwrap(), "denied");
    check(&new, sealroom_proto::GUEST_REVISION, false).unwrap();
    is_too_old(check(&scene.enrol(&vm).unwrap(), 0, true));
    let (_, claimed) = scene.claimed();
    is_too_old(check(&claimed, 0, false));
    check(&claimed, 0, true).unwrap();
}
