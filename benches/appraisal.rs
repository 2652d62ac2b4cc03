//! Times one appraisal (the full check of an attestation report), against one bare signature check
//! and against the `sev` crate.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::fs::read;

use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED, ParsedPublicKey};
use sealroom_appraisal::{Appraiser, Endorsements, Policy, Report, Roots};
use sev::certs::snp::{Chain, Verifiable};
use sev::firmware::guest::AttestationReport;
use sev::parser::ByteParser;
use support::{Bench, Turin, at_least, at_most};

const SIGNED_BYTES: usize = 0x2a0;

fn main() {
    let turin = Turin::load();
    let [bytes, vcek, ask, ark] =
        [&turin.report, &turin.vcek, &turin.ask, &turin.ark].map(|path| read(path).unwrap());
    let mut bench = Bench::new();

    let (_, certificate) = x509_parser::parse_x509_certificate(&vcek).unwrap();
    let key = ParsedPublicKey::new(
        &ECDSA_P384_SHA384_FIXED,
        &certificate.public_key().subject_public_key.data,
    )
    .unwrap();
    // R and S are little-endian, each padded to 72 bytes.
    let signature: Vec<u8> = bytes[SIGNED_BYTES..]
        .chunks(72)
        .take(2)
        .flat_map(|part| part[..48].iter().rev().copied())
        .collect();
    let bare = bench.time("bare P-384 verification", || {
        key.verify_sig(&bytes[..SIGNED_BYTES], &signature).unwrap()
    });

    let appraiser = Appraiser::new(Roots::amd());
    let mut endorsements = Endorsements::default();
    endorsements.add_der(&vcek).unwrap();
    let policy = Policy::from_toml(turin.policy().as_bytes()).unwrap();
    let at = turin.fact("verify_at").parse().unwrap();
    let ours = bench.time("appraisal with the chain cached", || {
        let report = Report::parse(&bytes).unwrap();
        appraiser.appraise(&report, &endorsements, &policy, at).into_accepted().unwrap()
    });

    let chain = Chain::from_der(&ark, &ask, &vcek).unwrap();
    let theirs = bench.time("sev crate, chain and report", || {
        (&chain, &AttestationReport::from_bytes(&bytes).unwrap()).verify().unwrap();
    });

    at_most("appraisal / bare verification", ours / bare, 1.2);
    at_least("sev crate / appraisal", theirs / ours, 5.0);
}
