//! Fuzzes the parsers of policies, rules, requests' paths, launch documents, images' indexes, job receipts,
//! and the audit log's checkpoints and inclusion proofs (which the fixtures call receipts).
//!
//! A launch document names a VM's trust domain and workload. An image's index is its `image.json`.

use std::sync::LazyLock;

use sealroom_appraisal::Policy;
use sealroom_audit::{Checkpoint, InclusionProof};
use sealroom_identity::{LaunchDocument, TrustBundle};
use sealroom_image::Index;
use sealroom_receipt::Unappraised;
use sealroom_rules::{RequestPath, Rules};
use sealroom_util::Sha256Digest;

use crate::{Target, fixture, fixtures_trust, split_selector, with_selector};

static TRUST: LazyLock<TrustBundle> = LazyLock::new(fixtures_trust);

fn read(kind: u8, bytes: &[u8]) -> Option<()> {
    match kind {
        0 => {
            let policy = Policy::from_toml(bytes).ok()?;
            assert_eq!(Policy::from_toml(policy.to_toml().as_bytes()), Ok(policy));
        }
        1 => {
            let rules = Rules::from_toml(bytes).ok()?.to_json();
            assert_eq!(Rules::from_json(&rules).unwrap().to_json(), rules);
        }
        2 => {
            let path = str::from_utf8(bytes).ok()?;
            path.parse::<RequestPath>().ok()?;
            assert!(!path.split('?').next()?.split(['/', '\\']).any(|segment| segment == ".."));
        }
        3 => drop(LaunchDocument::open(bytes, Sha256Digest::of(bytes).as_bytes()).ok()?),
        4 => assert!(Index::parse(bytes).ok()?.files().all(|(name, ..)| !name.contains('/'))),
        5 => drop(Unappraised::read(bytes).ok()?),
        6 => drop(Checkpoint::open(bytes, TRUST.anchor()).ok()?),
        _ => drop(InclusionProof::open(bytes, &TRUST).ok()?),
    }
    Some(())
}

pub(crate) const DOCUMENTS: Target = Target {
    name: "documents",
    run: |input| {
        let (kind, bytes) = split_selector(input, 8);
        read(kind, bytes).is_some()
    },
    seeds: || {
        let launch = LaunchDocument::new(TRUST.anchor().clone(), "job".parse().unwrap());
        let documents = [
            fixture("configuration/policy.toml"),
            fixture("configuration/rules.toml"),
            b"/v1/%41;x/b%2Fc?d".into(),
            launch.locked(true).to_bytes(),
            fixture("image/image.json"),
            fixture("job/out/receipt.cose"),
            fixture("audit/checkpoint"),
            fixture("audit/receipt"),
        ];
        (0..).zip(documents).map(|(kind, bytes)| with_selector(kind, bytes)).collect()
    },
};
