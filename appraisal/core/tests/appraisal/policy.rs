//! Reading, writing and building policies.

use sealroom_appraisal::{Appraiser, HostData, Policy, PolicyError, Report, ReportData};
use sealroom_fake_amd::{FakeAmd, Guest};
use sealroom_util::Measurement;

use crate::scene::*;

fn expecting(policy: Policy, byte: u8) -> Policy {
    policy
        .expecting_measurements([Measurement::from_bytes([byte; 48])])
        .expecting_host_data(HostData::from_bytes([byte; 32]))
        .expecting_report_data(ReportData::from_bytes([byte; 64]))
}

#[test]
fn the_default_accepts_a_sound_guest_once_it_has_three_expectations() {
    let chip = FakeAmd::generate().unwrap();
    let appraise_with = |guest: &Guest, policy: &Policy| {
        appraiser(&chip).appraise(
            &Report::parse(&chip.sign(guest)).unwrap(),
            &table(&chip),
            policy,
            now(),
        )
    };
    let valid = Guest::default();
    let three = ["measurement", "host_data", "report_data"];
    assert_eq!(refused(&appraise_with(&valid, &Policy::default())), three);

    let policy = expecting(Policy::default(), 0);
    let accepted = appraise_with(&valid, &policy).into_accepted().unwrap();
    assert_eq!(accepted.report().as_bytes(), &chip.sign(&valid));
    assert_eq!(accepted.product(), accepted.report().product());
    assert!(accepted.checks().len() > 30 && accepted.checks().iter().all(|it| it.advice.is_none()));
    assert_eq!(
        refused(&appraise_with(&valid, &policy.clone().expecting_measurements([]))),
        ["measurement"]
    );

    let skips =
        three.iter().fold(Scene::new(), |scene, key| scene.rule(&format!("guest.{key}"), "skip"));
    assert_eq!(refused(&appraise_with(&valid, &expecting(skips.policy(), 1))), three);

    let faulty = Guest { policy: valid.policy | 1 << 19, measurement: [1; 48], ..valid };
    assert_eq!(
        appraise_with(&faulty, &policy).into_accepted().unwrap_err().to_string(),
        format!(
            "the simulated evidence is refused by policy; measurement failed: expected {}, actual {}; \
             debug failed: expected off, actual on",
            hex(0, 48),
            hex(1, 48)
        )
    );
}

#[test]
fn each_change_to_a_policy_keeps_the_rest() {
    let read = |text: &str| {
        Policy::from_toml(format!("version = 1\nplatform.crl = 'required'\n{text}").as_bytes())
            .unwrap()
    };
    assert_eq!(read("").skipping_measurement(), read("guest.measurement = 'skip'"));
    assert_eq!(read("").skipping_host_data(), read("guest.host_data = 'skip'"));
    assert_eq!(read("").skipping_report_data(), read("guest.report_data = 'skip'"));
    let written = read("").with_explicit_floors();
    let amd = sealroom_appraisal::Roots::amd();
    let optional = Policy::default().with_crl_optional_by_default();
    assert!(
        written.requires_crl(&amd)
            && Policy::default().requires_crl(&amd)
            && !optional.requires_crl(&amd)
    );
    assert!(
        written.to_toml().contains("[[firmware.tcb_floor]]") && written.loosenings().is_empty()
    );
    let own = read("firmware.tcb_floor = [{ cpu = 'Milan', snp = 255, microcode = 255 }]");
    assert_eq!(own.clone().with_explicit_floors(), own);
}

#[test]
fn each_key_without_a_value_is_listed() {
    assert_eq!(Policy::default().unset_keys(), ["measurement", "host_data", "report_data"]);
    assert_eq!(Scene::new().policy().unset_keys(), [""; 0]);
    let emptied = Scene::new().rule("platform.chip_id", Vec::<String>::new());
    assert_eq!(emptied.policy().unset_keys(), ["chip_id"]);
}

#[test]
fn a_policy_reads_alike_however_it_was_saved() {
    let policy = expecting(Policy::default(), 0xab);
    let saved =
        format!("\u{feff}{}", policy.to_toml()).replace('\n', "\r\n").replace("abab", "ABAB");
    assert_eq!(Policy::from_toml(saved.as_bytes()), Ok(policy));
    let [typed, clean] = [
        "version\u{a0}= 1\n[platform]\nproduct = 'GENOA'\ntio = 'Allowed'\ncrl = 'REQUIRED'",
        "version = 1\n[platform]\nproduct = 'Genoa'\ntio = 'allowed'\ncrl = 'required'",
    ]
    .map(|text| Policy::from_toml(text.as_bytes()).unwrap());
    assert_eq!(typed, clean);
    assert_eq!(Policy::from_toml(b"version = 1"), Ok(Policy::default()));
    assert_eq!(Policy::from_toml(Policy::default().to_toml().as_bytes()), Ok(Policy::default()));
}

#[test]
fn a_faulty_policy_is_refused_with_its_line() {
    let floor = "{ cpu = 'Milan', snp = 1, microcode = 1 }";
    let faults = [
        ("\nmeasurement = 'skip'", "`measurement` here: it belongs under [guest]"),
        ("[guest]\nchip_id = 'skip'", "it belongs under [platform]"),
        ("[guest]\nmesurement = 'skip'", "unknown field `mesurement`"),
        ("[platform]\nchip = 'skip'", "unknown field `chip`"),
        ("[firmware]\nfloor = 'skip'", "unknown field `floor`"),
        ("[guest]\nmeasurement = 'abc'", "expected 96 hex digits, found 3"),
        ("[guest]\nmeasurement = ['skip']", "expected a hex digit"),
        ("[guest]\ndebug = true", "string"),
        ("[guest]\nmin_abi = '1'", "like 1.55"),
        ("[platform]\nproduct = 'Venice'", "expected Milan, Genoa"),
        ("[guest]\ndebug = 'no'", "expected \"forbidden\""),
        ("[platform]\ncrl = 'no'", "expected \"if-supplied\""),
        ("[firmware]\ntcb_floor = 'none'", "a list of floors"),
        ("[[firmware.tcb_floor]]\ncpu = '17/31/0'", "like 19/11/1"),
        ("[[firmware.tcb_floor]]\nucode = 1", "unknown field `ucode`"),
        (&format!("[firmware]\ntcb_floor = [{floor}, {floor}]"), "two floors are for Milan"),
    ];
    for (text, cause) in faults {
        let error =
            Policy::from_toml(format!("version = 1\n{text}").as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("line 3: ") && error.contains(cause), "{error}");
    }
    assert_eq!(Policy::from_toml(b""), Err(PolicyError::NoVersion));
    assert_eq!(Policy::from_toml(b"version = 2\nnew = 1"), Err(PolicyError::Version(2)));
    let actual = Policy::MAX_BYTES + 1;
    assert_eq!(Policy::from_toml(&vec![b' '; actual]), Err(PolicyError::TooLarge { actual }));
    assert!(
        Policy::from_toml(format!("version = 1\na = {}", "[".repeat(100_000)).as_bytes()).is_err()
    );
}

#[test]
fn each_loosened_rule_is_named_and_no_tightened_one() {
    let loosened = |text: &str| -> Vec<&str> {
        let policy = Policy::from_toml(format!("version = 1\n{text}").as_bytes()).unwrap();
        policy.loosenings().iter().map(|each| each.key).collect()
    };
    let floor = |levels| format!("firmware.tcb_floor = [{{ cpu = '19/11/1', {levels} }}]");
    for rule in [
        "guest.measurement = 'skip'",
        "guest.host_data = 'skip'",
        "guest.report_data = 'skip'",
        "guest.vmpl = 'skip'",
        "guest.vmpl = [0, 1]",
        "guest.debug = 'allowed'",
        "guest.debug = 'required'",
        "guest.migration_agent = 'allowed'",
        "guest.cxl = 'allowed'",
        "platform.csp_id = 'skip'",
        "platform.masked_chip_id = 'allowed'",
        "platform.alias_check = 'allowed'",
        "platform.tio = 'allowed'",
        "platform.unknown_features = 'allowed'",
        "firmware.tcb_floor = 'skip'",
        &floor("snp = 26, microcode = 255, mitigations = 2"),
        &floor("snp = 255, microcode = 85, mitigations = 2"),
        &floor("snp = 255, microcode = 255"),
        &floor("snp = 255, microcode = 255, mitigations = 2").replace("19/11/1", "19/11/0"),
        &floor("snp = 255, microcode = 255, mitigations = 2").replace("19/11/1", "Genoa"),
    ] {
        assert_eq!(loosened(rule), [rule.split(['.', ' ']).nth(1).unwrap()], "{rule}");
    }
    let usual = floor("snp = 27, microcode = 86, mitigations = 2");
    for rule in
        ["", "guest.smt = 'forbidden'", "guest.vmpl = 0", "platform.crl = 'required'", &usual]
    {
        assert!(loosened(rule).is_empty(), "{rule}");
    }
}

#[test]
fn the_manual_names_every_check_and_its_policies_parse() {
    let manual = include_str!("../../../../docs/appraisal.md");
    for check in Scene::new().verdict().checks() {
        assert!(manual.contains(&format!("`{}`", check.name)), "{check}");
    }
    let examples: Vec<&str> = manual.split("```toml").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        Policy::from_toml(example.split("```").next().unwrap().as_bytes()).unwrap();
    }
}

#[test]
fn an_appraiser_can_be_shared_between_threads() {
    let scene = Scene::new();
    let chip = scene.chip();
    let shared: std::sync::Arc<Appraiser> = appraiser(&chip).into();
    let threads = [(); 2].map(|()| {
        let appraiser = shared.clone();
        let report = scene.report(&chip);
        let endorsements = table(&chip);
        let policy = scene.policy();
        std::thread::spawn(move || appraiser.appraise(&report, &endorsements, &policy, now()))
    });
    assert!(threads.into_iter().all(|thread| thread.join().unwrap().is_accepted()));
}
