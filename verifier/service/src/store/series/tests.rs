use sealroom_identity::PrivateKey;
use sealroom_reference::{LaunchDigest, ReferenceValues};

use super::*;

const PLATFORM: Platform = Platform::Simulated;

/// A signed image version whose simulated digest is `image` repeated.
fn release(key: &PrivateKey, name: &str, version: u32, image: u8) -> SeriesChange {
    let digest = |platform, byte| LaunchDigest {
        platform,
        vcpus: 1,
        measurement: Measurement::from_bytes([byte; 48]),
    };
    let values = ReferenceValues {
        name: name.parse().unwrap(),
        version,
        image_id: Sha256Digest::of(&[image]),
        digests: vec![digest(PLATFORM, image), digest(Platform::Snp, 0xff)],
        files: Default::default(),
        inputs: Default::default(),
        sbom: Default::default(),
    };
    SeriesChange { document: values.sign(key).unwrap(), ..SeriesChange::default() }
}

fn series_at_two() -> (PrivateKey, Series) {
    let key = PrivateKey::generate().unwrap();
    let first = SeriesChange { signers: vec![key.public().clone()], ..release(&key, "app", 2, 2) };
    (key, Series::start(&first, PLATFORM).unwrap())
}

fn images(series: &Series) -> Vec<u8> {
    series.measurements().iter().map(|measurement| measurement.as_bytes()[0]).collect()
}

#[test]
fn an_upgrade_drops_earlier_versions_unless_told_to_keep_them() {
    let (key, series) = series_at_two();
    let change = |series: &Series, change| series.clone().changed(&change, PLATFORM).unwrap();
    assert_eq!(images(&series), [2]);
    assert_eq!(images(&change(&series, release(&key, "app", 2, 2))), [2]);
    assert_eq!(images(&change(&series, release(&key, "app", 3, 3))), [3]);

    let both = change(&series, SeriesChange { min_version: Some(2), ..release(&key, "app", 3, 3) });
    assert_eq!(images(&both), [2, 3]);
    assert_eq!(
        images(&change(&both, SeriesChange { min_version: Some(3), ..SeriesChange::default() })),
        [3]
    );
    assert_eq!(
        images(&change(&both, SeriesChange { revoke: vec![3], ..SeriesChange::default() })),
        [2]
    );
    let new_signer = vec![PrivateKey::generate().unwrap().public().clone()];
    assert_eq!(
        images(&change(&both, SeriesChange { signers: new_signer, ..SeriesChange::default() })),
        [0; 0]
    );
}

#[test]
fn each_bad_change_is_refused_by_name() {
    let (key, series) = series_at_two();
    let series = series
        .changed(&SeriesChange { revoke: vec![4], ..SeriesChange::default() }, PLATFORM)
        .unwrap();
    for (change, cause) in [
        (release(&key, "app", 1, 1), "a version of at least 2, found 1"),
        (
            SeriesChange { min_version: Some(1), ..SeriesChange::default() },
            "a minimum version of at least 2, found 1",
        ),
        (release(&key, "app", 2, 9), "already another image"),
        (release(&key, "app", 4, 4), "revoked or below"),
        (SeriesChange { min_version: Some(5), ..release(&key, "app", 3, 3) }, "revoked or below"),
        (release(&key, "other", 3, 3), "expected a version of app"),
        (release(&PrivateKey::generate().unwrap(), "app", 3, 3), "not a trusted signer"),
        (
            SeriesChange {
                signers: vec![key.public().clone(); MAX_SIGNERS + 1],
                ..SeriesChange::default()
            },
            "at most",
        ),
        (SeriesChange { revoke: (0..2000).collect(), ..SeriesChange::default() }, "at most"),
    ] {
        let error = series.clone().changed(&change, PLATFORM).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
