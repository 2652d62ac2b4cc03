//! Odd input gets a named error, and never a panic or a false verdict.
//!
//! `table` gives a chip's whole chain, and `bag` only the listed certificates and CRLs.

use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use sealroom_appraisal::{EndorsementError, Endorsements, Policy, Report, ReportError};
use sealroom_fake_amd::{FakeAmd, Guest};

use crate::scene::*;

static CHIP: LazyLock<FakeAmd> = LazyLock::new(|| Scene::new().chip());

#[test]
fn unknown_sizes_versions_and_products_are_refused_by_name() {
    let parse = |offset: usize, bytes: &[u8]| {
        let mut report = CHIP.sign(&Guest::default());
        report[offset..][..bytes.len()].copy_from_slice(bytes);
        Report::parse(&report).unwrap_err().to_string()
    };
    assert!(parse(0, &[1]).ends_with("found version 1"));
    assert!(parse(0, &[7]).ends_with("found version 7"));
    assert!(parse(0x188, &[0x1a, 0x50, 0]).ends_with("found Venice (CPUID 1a/50/0)"));
    assert!(parse(0x188, &[0x19, 0x20, 0]).ends_with("found an unknown product (CPUID 19/20/0)"));
    for actual in [0, 1183, 1185] {
        assert_eq!(Report::parse(&vec![2; actual]), Err(ReportError::Length { actual }));
    }
}

#[test]
fn certificate_tables() {
    let count =
        |table: &[u8]| Endorsements::from_certificate_table(table).map(|set| set.to_der().len());
    let valid = CHIP.certificate_table();
    assert_eq!(count(&[]), Ok(0));
    assert_eq!(count(&[0; 4096]), Ok(0));
    assert_eq!(count(&[&valid[..], &[0; 4096]].concat()), Ok(3));

    let mut mixed_endian = valid.clone();
    [0..4, 4..6, 6..8].into_iter().for_each(|group| mixed_endian[group].reverse());
    assert_eq!(count(&mixed_endian), Ok(3));
    let mut unknown_kind = valid.clone();
    unknown_kind[15] ^= 1;
    assert_eq!(count(&unknown_kind), Ok(2));

    let begins = Endorsements::begins_certificate_table;
    assert!(begins(&unknown_kind) && !begins(&[&[0; 24], &valid[..]].concat()));

    let mut overflowing = valid.clone();
    overflowing[16..24].fill(0xff);
    let empty_entry = [[1; 8], [1; 8], [0; 8]].concat();
    let endless = [empty_entry.repeat(65), vec![0; 24]].concat();
    assert_eq!(count(&endless[24..]), Ok(0));
    for broken in [&valid[..valid.len() - 1], &valid[..10], &overflowing, &empty_entry, &endless] {
        assert!(matches!(count(broken), Err(EndorsementError::Table(_))));
    }
}

#[test]
fn a_set_is_bounded_and_survives_the_wire() {
    let scene = Scene::new().crl(&FACTORY, |_| {});
    let mut set = bag(&[&scene.crls[0], &scene.crls[0]]);
    assert_eq!((set.crl_count(), set.to_der()), (1, scene.crls));
    let results: Vec<_> = (0..32)
        .map(|variant| {
            let mut der = CHIP.leaf_der().to_vec();
            *der.last_mut().unwrap() = variant;
            set.add_der(&der)
        })
        .collect();
    assert_eq!(results.iter().position(Result::is_err), Some(31));
    assert_eq!(results[31], Err(EndorsementError::TooMany));
    assert_eq!(set.merge(&set.clone()), Ok(()));
    for one_more in [CHIP.root_der(), &Scene::new().crl(&FORGER, |_| {}).crls[0]] {
        assert_eq!(set.merge(&bag(&[one_more])), Err(EndorsementError::TooMany));
    }

    let mut set = Endorsements::default();
    // A CRL that is refused unread revokes nothing, so the limit may not come early either.
    assert!(matches!(set.add_der(&[0x30; 16384]), Err(EndorsementError::Malformed { .. })));
    assert!(matches!(set.add_der(&[0x30; 16385]), Err(EndorsementError::TooLarge { .. })));
    assert!(matches!(
        set.add_der_or_pem(&vec![b' '; (1 << 20) + 1]),
        Err(EndorsementError::TooLarge { .. })
    ));
    assert!(matches!(
        set.add_der(&[CHIP.leaf_der(), &[0]].concat()),
        Err(EndorsementError::Malformed { .. })
    ));
    assert_eq!(set.add_der_or_pem(b"hello"), Err(EndorsementError::Encoding));
}

#[test]
fn pem_reads_alike_however_it_was_saved() {
    let items = [CHIP.leaf_der(), CHIP.intermediate_der()];
    let [leaf, intermediate] = items.map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", der)));
    let saved = format!("\u{feff}0: the leaf\r\n{leaf}\r\n\r\n{}", intermediate.trim_end());
    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [saved.as_bytes(), &saved.as_bytes()[3..], &utf16] {
        let mut set = Endorsements::default();
        set.add_der_or_pem(bytes).unwrap();
        assert_eq!(set.to_der(), items);
    }
}

fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec(any::<(Index, u8)>(), 1..4)
}

fn damaged(valid: &[u8], damage: &[(Index, u8)]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for (index, byte) in damage {
        *index.get_mut(&mut bytes) = *byte;
    }
    bytes
}

static SOUND: LazyLock<(Report, Policy)> =
    LazyLock::new(|| (Scene::new().report(&CHIP), Scene::new().policy()));

proptest! {
    #[test]
    fn arbitrary_reports_keep_their_bytes_and_are_not_genuine(
        mut bytes in vec(any::<u8>(), Report::LEN),
        version in 2u32..=5,
    ) {
        bytes[..4].copy_from_slice(&version.to_le_bytes());
        bytes[0x188..0x18a].copy_from_slice(&[0x19, 0x11]);
        let report = Report::parse(&bytes).unwrap();
        prop_assert_eq!(&report.as_bytes()[..], bytes);
        let verdict = appraiser(&CHIP).appraise(&report, &table(&CHIP), &SOUND.1, now());
        prop_assert_eq!(verdict.genuine(), Some(false));
    }

    #[test]
    fn a_damaged_leaf_endorses_nothing(damage in damage()) {
        let leaf = damaged(CHIP.leaf_der(), &damage);
        let mut set = bag(&[CHIP.intermediate_der()]);
        if set.add_der(&leaf).is_ok() {
            let verdict = appraiser(&CHIP).appraise(&SOUND.0, &set, &SOUND.1, now());
            prop_assert_eq!(verdict.is_accepted(), leaf == CHIP.leaf_der());
        }
    }

    #[test]
    fn a_damaged_table_yields_only_its_own_bytes(damage in damage(), in_header: bool, cut: Option<Index>) {
        let mut table = CHIP.certificate_table();
        let end = if in_header { 96 } else { table.len() };
        let start = damaged(&table[..end], &damage);
        table[..end].copy_from_slice(&start);
        table.truncate(cut.map_or(usize::MAX, |cut| cut.index(table.len())));
        for der in Endorsements::from_certificate_table(&table).unwrap_or_default().to_der() {
            prop_assert!(table.windows(der.len()).any(|window| window == der));
        }
    }

    #[test]
    fn a_damaged_policy_is_refused_or_round_trips(damage in damage()) {
        if let Ok(policy) = Policy::from_toml(&damaged(SOUND.1.to_toml().as_bytes(), &damage)) {
            prop_assert_eq!(Policy::from_toml(policy.to_toml().as_bytes()), Ok(policy));
        }
    }
}

#[test]
fn version_6_is_read_on_known_products_whose_extended_tcbs_are_zero() {
    let report = |offset: usize, bytes: &[u8]| {
        Report::parse(&CHIP.sign_edited(&Guest::default(), |report| {
            report[0] = 6;
            report[offset..][..bytes.len()].copy_from_slice(bytes);
        }))
    };
    let plain = report(0, &[]).unwrap();
    assert_eq!((plain.format_faults(), plain.current_mitigations()), (vec![], Some(0xffff)));
    assert_eq!(report(0x27f, &[1]).unwrap().format_faults(), ["reserved byte 0x27f is not zero"]);
    assert!(report(0x188, &[0x1a, 0x50, 0]).unwrap_err().to_string().contains("Venice"));
}
