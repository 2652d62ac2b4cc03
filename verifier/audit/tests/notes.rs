//! Checkpoints as other people's code reads them, and parsers under any input.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use sealroom_audit::{
    Checkpoint, Epoch, Error, Expectations, InclusionProof, LogKey, Record, Witness, WitnessKey,
    export, merkle,
};
use sealroom_identity::{Credentials, TrustBundle};
use sealroom_util::{EvidenceKind, Timestamp};
use signed_note::{Note, StandardVerifier, VerifierList};

const RECORD: &str =
    r#"{"version":1,"index":0,"at":"2030-01-01T00:00:00Z","simulated":false,"event":"backed_up"}"#;

fn new_domain() -> (TrustBundle, Credentials) {
    let domain = "example.org".parse().unwrap();
    let root = Credentials::new_anchor(domain, EvidenceKind::Amd, Timestamp::now(), Duration::ZERO)
        .unwrap();
    (TrustBundle::from_certificates(root.chain().clone()).unwrap(), root)
}

/// A log of that one record.
static LOG: LazyLock<(TrustBundle, Checkpoint)> = LazyLock::new(|| {
    let (trust, root) = new_domain();
    let key = LogKey::open(&LogKey::generate(trust.anchor(), root.key()).unwrap(), trust.anchor())
        .unwrap();
    let note = key.sign(Epoch::from_bytes([7; 8]), 1, merkle::leaf(RECORD.as_bytes())).unwrap();
    let checkpoint = Checkpoint::open(note.as_bytes(), trust.anchor()).unwrap();
    (trust, checkpoint)
});

#[test]
fn a_proven_record_has_the_trust_bundles_evidence_kind_or_none() {
    let (trust, root) = new_domain();
    let key = LogKey::open(&LogKey::generate(trust.anchor(), root.key()).unwrap(), trust.anchor())
        .unwrap();
    let open = |member: &str| {
        let record = RECORD.replace(r#""event""#, &format!(r#"{member}"event""#));
        let note = key.sign(Epoch::from_bytes([7; 8]), 1, merkle::leaf(record.as_bytes())).unwrap();
        let proof = InclusionProof::write(0, record.as_bytes(), &[], &note);
        InclusionProof::open(proof.as_bytes(), &trust).map(|it| it.record().evidence_kind)
    };
    assert_eq!(open("").unwrap(), None);
    assert_eq!(open(r#""evidence_kind":"amd","#).unwrap(), Some(EvidenceKind::Amd));
    let refusal = open(r#""evidence_kind":"bring-up","#).unwrap_err();
    assert!(matches!(refusal, Error::Wrong { index: 0, .. }), "{refusal}");
}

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
    assert!(matches!(cosign(98), Err(Error::Format(_))));
}

#[test]
fn a_log_key_opens_only_under_its_own_anchor() {
    let (own, root) = new_domain();
    let (other, _) = new_domain();
    let mut stored = LogKey::generate(own.anchor(), root.key()).unwrap();
    let refusal = |stored: &[u8], trust: &TrustBundle| {
        LogKey::open(stored, trust.anchor()).map(drop).unwrap_err()
    };
    assert!(matches!(refusal(&stored, &other), Error::Key(_)));
    stored[0] = 2;
    assert!(matches!(refusal(&stored, &own), Error::Key(_)));
}

#[test]
fn a_witness_needs_a_plain_name_and_a_key_of_its_type_and_id() {
    let written = |name: &str, key: &[u8]| {
        format!("{name}+{:08x}+{}", signed_note::key_id(name, key), BASE64_STANDARD.encode(key))
    };
    let longest = "w".repeat(512);
    let key = [4; 33];
    assert_eq!(written(&longest, &key).parse::<WitnessKey>().unwrap().name(), longest);
    for name in ["", "a b", "a+b", "é", &format!("{longest}w")] {
        assert!(Witness::generate(name).is_err(), "{name}");
        assert!(written(name, &key).parse::<WitnessKey>().is_err(), "{name}");
    }
    let renamed = written("w", &key).replacen('w', "v", 1);
    for text in [written("w", &[1; 33]), written("w", &key[1..]), renamed] {
        assert!(text.parse::<WitnessKey>().is_err(), "{text}");
    }
}

#[test]
fn a_cosignature_replaces_only_its_own_keys_and_covers_its_time() {
    let [first, namesake] =
        [(); 2].map(|()| Witness::open(&Witness::generate("witness.example").unwrap()).unwrap());
    let mut checkpoint = LOG.1.clone();
    let time = |unix| Timestamp::from_unix(unix).unwrap();
    for (witness, unix) in [(&first, 1), (&namesake, 2), (&first, 3)] {
        checkpoint = witness.cosign(checkpoint, None, &[], time(unix)).unwrap();
    }
    let times = [&first, &namesake].map(|witness| witness.public().cosigned(&checkpoint).unwrap());
    assert_eq!(times, [time(3), time(2)]);

    let text = checkpoint.to_string();
    let (rest, signature) = text.trim_end().rsplit_once(' ').unwrap();
    let mut signature = BASE64_STANDARD.decode(signature).unwrap();
    // The last byte of its time.
    signature[11] += 1;
    let postdated = format!("{rest} {}", BASE64_STANDARD.encode(signature));
    let postdated = Checkpoint::open(postdated.as_bytes(), LOG.0.anchor()).unwrap();
    assert!(first.public().cosigned(&postdated).is_err());
}

#[test]
fn a_note_and_a_line_end_at_their_limits() {
    let anchor = LOG.0.anchor();
    let note = LOG.1.to_string();
    let note_of = |length: usize| {
        let name = "w".repeat(length - note.len() - "—  AAAAAAAA\n".len());
        Checkpoint::open(format!("{note}— {name} AAAAAAAA\n").as_bytes(), anchor)
    };
    assert!(note_of(256 << 10).is_ok() && note_of((256 << 10) + 1).is_err());

    let is_too_long = |length| {
        let export = format!("{}\n{}", export::header(&LOG.1), "x".repeat(length));
        let checked =
            sealroom_audit::check(export.as_bytes(), &LOG.0, &Expectations::default(), |_| Ok(()));
        checked.unwrap_err().to_string().contains("lines of at most")
    };
    assert!(!is_too_long(8 << 20) && is_too_long((8 << 20) + 1));
}

#[test]
fn a_record_is_read_only_at_its_index_and_in_its_version() {
    Record::parse(0, RECORD.as_bytes()).unwrap();
    for (from, to, is_too_new) in [
        (r#""index":0"#, r#""index":1"#, false),
        (r#""version":1"#, r#""version":2"#, true),
        (r#""version":1,"index":0"#, r#""version":2"#, true),
        ("backed_up", "invented", true),
        (r#","index":0"#, "", false),
        (r#""version":1,"#, "", false),
    ] {
        let error = Record::parse(0, RECORD.replace(from, to).as_bytes()).unwrap_err();
        assert_eq!(matches!(error, Error::TooNew(_)), is_too_new, "{error}");
        assert_eq!(matches!(error, Error::Wrong { index: 0, .. }), !is_too_new, "{error}");
    }
}

proptest! {
    #[test]
    fn a_spliced_document_is_refused_or_says_the_same(which in 0..3_usize, at: prop::sample::Index, cut in 0..4_usize, text in "[ \n\r+=0-9a-z—{}\"]{0,4}") {
        let (trust, checkpoint) = &*LOG;
        let documents = [checkpoint.to_string(), InclusionProof::write(0, RECORD.as_bytes(), &[], &checkpoint.to_string()), format!("{}\n{RECORD}", export::header(checkpoint))];
        let mut bytes = documents[which].clone().into_bytes();
        let at = at.index(bytes.len());
        bytes.splice(at..(at + cut).min(bytes.len()), text.bytes());
        let read = [Checkpoint::open(&bytes, trust.anchor()), InclusionProof::open(&bytes, trust).map(|it| it.checkpoint().clone()), export::checkpoint(&bytes[..], trust.anchor())];
        for read in read.into_iter().flatten() {
            prop_assert_eq!((read.epoch(), read.size(), read.root()), (checkpoint.epoch(), 1, checkpoint.root()));
        }
        prop_assert!(sealroom_audit::check(&bytes[..], trust, &Expectations::default(), |_| Ok(())).is_err());
        prop_assert!(Record::parse(0, &bytes).is_err() && text.parse::<WitnessKey>().is_err() && Witness::open(&text).is_err());
    }
}

#[test]
fn the_rules_version_names_one_default_policy() {
    use sealroom_appraisal::Policy;

    let policy = Policy::default().with_explicit_floors();
    let digest =
        |it: &Policy| format!("{:.16}", merkle::Hash::of(it.to_toml().as_bytes()).to_string());
    assert_eq!((sealroom_audit::record::RULES, &*digest(&policy)), (2, "bc57c497f6fdda76"));
    assert_eq!(digest(&policy.with_crl_optional_by_default()), "8c443a8573a4af1d", "rules 1");
}
