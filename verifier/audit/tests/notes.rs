//! Checkpoints as other people's code reads them, and parsers under any input.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use sealroom_audit::{
    Checkpoint, Epoch, Expectations, LogKey, Receipt, Record, Witness, WitnessKey, export, merkle,
};
use sealroom_formats::Timestamp;
use sealroom_identity::{Credentials, TrustBundle};
use signed_note::{Note, StandardVerifier, VerifierList};

const RECORD: &str =
    r#"{"version":1,"index":0,"at":"2030-01-01T00:00:00Z","simulated":false,"event":"backed_up"}"#;

/// A log of that one record.
static LOG: LazyLock<(TrustBundle, Checkpoint)> = LazyLock::new(|| {
    let root = Credentials::new_anchor(
        "example.org".parse().unwrap(),
        false,
        Timestamp::now(),
        Duration::ZERO,
    )
    .unwrap();
    let trust = TrustBundle::from_certificates(root.chain().clone()).unwrap();
    let key = LogKey::open(&LogKey::generate(trust.anchor(), root.key()).unwrap(), trust.anchor())
        .unwrap();
    let note = key.sign(Epoch::from_bytes([7; 8]), 1, merkle::leaf(RECORD.as_bytes())).unwrap();
    let checkpoint = Checkpoint::open(note.as_bytes(), trust.anchor()).unwrap();
    (trust, checkpoint)
});

#[test]
fn cloudflares_implementation_accepts_a_cosigned_checkpoint() {
    let witness = Witness::open(&Witness::generate("witness.example").unwrap()).unwrap();
    let ours =
        witness.cosign(LOG.1.clone(), None, &[], Timestamp::from_unix(258).unwrap()).unwrap();
    let note = Note::from_bytes(ours.to_string().as_bytes()).unwrap();
    let log = StandardVerifier::new(&ours.verifier_key()).unwrap();
    let (verified, others) = note.verify(&VerifierList::new(vec![Box::new(log)])).unwrap();
    let theirs = tlog_tiles::Checkpoint::from_bytes(note.text()).unwrap();
    assert_eq!(
        (verified.len(), theirs.size(), *theirs.hash()),
        (1, 1, tlog_tiles::record_hash(RECORD.as_bytes()))
    );
    assert_eq!(
        (theirs.origin(), theirs.extension()),
        ("example.org/sealroom/v1/amd/0707070707070707", "")
    );

    // It has no reader for cosignatures, so this one is checked as a plain signature over their message.
    let mut key = BASE64_STANDARD
        .decode(witness.public().to_string().splitn(3, '+').last().unwrap())
        .unwrap();
    assert_eq!((key[0], others[1].id()), (4, signed_note::key_id("witness.example", &key)));
    key[0] = 1;
    let plain =
        format!("w+{:08x}+{}", signed_note::key_id("w", &key), BASE64_STANDARD.encode(&key));
    let (time, signature) = others[1].signature().split_at(8);
    let message = [b"cosignature/v1\ntime 258\n", note.text()].concat();
    assert!(
        time == [0, 0, 0, 0, 0, 0, 1, 2]
            && signed_note::Verifier::verify(
                &StandardVerifier::new(&plain).unwrap(),
                &message,
                signature
            )
    );
}

#[test]
fn unsigned_lines_neither_steer_a_terminal_nor_cost_a_witness_its_memory() {
    let with = |line: &str, count| {
        Checkpoint::open((LOG.1.to_string() + &line.repeat(count)).as_bytes(), LOG.0.anchor())
    };
    assert!(with("— \u{1b}[2J AAAAAAAA\n", 1).is_err());
    let witness = Witness::open(&Witness::generate("witness.example").unwrap()).unwrap();
    let cosign = |count| {
        witness.cosign(with("— other AAAAAAAA\n", count).unwrap(), None, &[], Timestamp::now())
    };
    Checkpoint::open(cosign(97).unwrap().to_string().as_bytes(), LOG.0.anchor()).unwrap();
    assert!(cosign(98).unwrap_err().to_string().contains("room for one more signature"));
}

proptest! {
    #[test]
    fn a_spliced_document_is_refused_or_says_the_same(which in 0..3_usize, at: prop::sample::Index, cut in 0..4_usize, text in "[ \n\r+=0-9a-z—{}\"]{0,4}") {
        let (trust, checkpoint) = &*LOG;
        let documents = [checkpoint.to_string(), Receipt::write(0, RECORD.as_bytes(), &[], &checkpoint.to_string()), format!("{}\n{RECORD}", export::header(checkpoint))];
        let mut bytes = documents[which].clone().into_bytes();
        let at = at.index(bytes.len());
        bytes.splice(at..(at + cut).min(bytes.len()), text.bytes());
        let read = [Checkpoint::open(&bytes, trust.anchor()), Receipt::open(&bytes, trust.anchor()).map(|it| it.checkpoint().clone()), export::checkpoint(&bytes[..], trust.anchor())];
        for read in read.into_iter().flatten() {
            prop_assert_eq!((read.epoch(), read.size(), read.root()), (checkpoint.epoch(), 1, checkpoint.root()));
        }
        prop_assert!(sealroom_audit::check(&bytes[..], trust, &Expectations::default(), |_| Ok(())).is_err());
        prop_assert!(Record::parse(0, &bytes).is_err() && text.parse::<WitnessKey>().is_err() && Witness::open(&text).is_err());
    }
}

#[test]
fn the_rules_version_names_one_default_policy() {
    let policy = sealroom_appraisal::Policy::default().written_out().to_toml();
    let digest = merkle::Hash::of(policy.as_bytes()).to_string();
    assert_eq!((sealroom_audit::record::RULES, &digest[..16]), (1, "8c443a8573a4af1d"));
}
