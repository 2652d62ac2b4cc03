//! Evidence reads alike however it was saved, and anything else is named for what it looks like.
#![cfg(test)]

use std::io::Write;
use std::sync::LazyLock;

use base64::prelude::*;
use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use sealroom_evidence::{Cause, MAX_BYTES, MAX_DEPTH, read, read_endorsements, read_report};
use sealroom_fake_amd::{FakeAmd, Guest};
use serde_json::json;

static CHIP: LazyLock<FakeAmd> = LazyLock::new(|| FakeAmd::generate().unwrap());
/// Its measurement brings out the symbols in which base64's alphabets differ.
static REPORT: LazyLock<Vec<u8>> =
    LazyLock::new(|| CHIP.sign(&Guest { measurement: [0xfb; 48], ..Guest::default() }).to_vec());

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn wrapped(text: &str, width: usize, gap: &str) -> String {
    let lines: Vec<_> = text.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
    lines.join(gap)
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

fn encodings(bytes: &[u8]) -> Vec<Vec<u8>> {
    let hex = hex::encode(bytes);
    let base64 = BASE64_STANDARD.encode(bytes);
    let texts = [
        format!("{hex}\n"),
        format!("\u{feff}0X{}\r\n\r\n", hex.to_uppercase()),
        wrapped(&hex, 2, " "),
        wrapped(&hex, 2, ":"),
        wrapped(&hex, 60, "\r\n"),
        format!("\\x{}", wrapped(&hex, 2, "\\x")),
        bytes.iter().map(|byte| format!("{byte:#x}, ")).collect(),
        wrapped(&base64, 76, "\r\n"),
        wrapped(&base64, 64, " "),
        BASE64_URL_SAFE_NO_PAD.encode(bytes),
        BASE64_STANDARD.encode(gzip(bytes)),
        BASE64_STANDARD.encode(&hex),
        format!("# saved today\n```\n{}\n```\n", wrapped(&base64, 20, "\n")),
        format!("// saved today\n{}", json!([base64])),
        json!(bytes).to_string(),
        json!(base64).to_string(),
        json!({ "nonce": "ab".repeat(64), "tee": [{ "any key": hex }] }).to_string(),
    ];
    let (front, back) = bytes.split_at(100);
    let mut all = vec![
        bytes.to_vec(),
        gzip(bytes),
        [gzip(front), gzip(back)].concat(),
        gzip(json!({ "value": BASE64_STANDARD.encode(gzip(bytes)) }).to_string()),
        utf16(&format!("\u{feff}{hex}\r\n"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{base64}"), u16::to_be_bytes),
        utf16(&hex, u16::to_le_bytes),
        utf16(&hex, u16::to_be_bytes),
    ];
    all.extend(texts.map(String::into_bytes));
    all
}

fn azure(data_version: u32, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = [b"HCLA\x02", &[0; 27][..], &REPORT].concat();
    bytes.extend([22, data_version, 2, 1, 2].into_iter().flat_map(u32::to_le_bytes));
    bytes.extend(vec![7; if data_version == 2 { 4 } else { 0 }]);
    bytes.extend(b"{}");
    bytes.resize(2600, 0);
    edit(&mut bytes);
    bytes
}

#[test]
fn a_report_reads_alike_in_every_encoding_and_wrapper() {
    let response = [&[0, 0, 0, 0, 0xa0, 4][..], &[0; 26], &REPORT].concat();
    let forms = [
        (REPORT.clone(), 0, false),
        ([&REPORT[..], &[0; 4096]].concat(), 0, false),
        ([&response[..], &[0; 2784]].concat(), 0, false),
        (response, 0, false),
        ([REPORT.clone(), CHIP.certificate_table()].concat(), 3, false),
        (azure(1, |_| {}), 0, true),
        (azure(2, |_| {}), 0, true),
    ];
    for (form, (bytes, certificates, has_claims)) in forms.into_iter().enumerate() {
        for (index, saved) in encodings(&bytes).iter().enumerate() {
            let evidence =
                read_report(saved).unwrap_or_else(|error| panic!("{form}.{index}: {error}"));
            assert_eq!(evidence.report.as_bytes()[..], *REPORT);
            assert_eq!(evidence.endorsements.to_der().len(), certificates);
            let claims = evidence.azure_claims.map(|claims| claims.as_bytes().to_vec());
            assert_eq!(claims, has_claims.then(|| b"{}".to_vec()));
        }
    }
}

#[test]
fn certificates_read_alike_in_every_encoding_and_bundle() {
    let chain = [CHIP.leaf_der(), CHIP.intermediate_der(), CHIP.root_der()];
    let bundle = chain.map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", der))).join("\u{feff}");
    let joined = [&chain.concat()[..], b"\n"].concat();
    for bytes in [bundle.into_bytes(), joined, CHIP.certificate_table()] {
        for (index, saved) in encodings(&bytes).iter().enumerate() {
            let found = read_endorsements(saved).unwrap_or_else(|error| panic!("{index}: {error}"));
            assert_eq!(found.to_der(), chain);
        }
    }
}

#[test]
fn a_document_yields_its_one_report_and_all_its_certificates() {
    let document = json!({
        "wrapped": azure(1, |_| {}),
        "bare": hex::encode(&*REPORT),
        "chain": [BASE64_STANDARD.encode(CHIP.leaf_der()), hex::encode(CHIP.intermediate_der())],
        "log": BASE64_STANDARD.encode([0xee; 900]),
    });
    let evidence = read_report(document.to_string().as_bytes()).unwrap();
    assert!(evidence.azure_claims.is_some());
    assert_eq!(evidence.endorsements.to_der(), [CHIP.leaf_der(), CHIP.intermediate_der()]);

    let other_claims = azure(1, |bytes| bytes[1236] = b'[');
    for pair in
        [[REPORT.clone(), CHIP.sign(&Guest::default()).into()], [azure(1, |_| {}), other_claims]]
    {
        assert_eq!(
            read(json!(pair).to_string().as_bytes()).unwrap_err().cause,
            Cause::SeveralReports
        );
    }
}

#[test]
fn damaged_evidence_is_named_and_never_taken_for_another_kind_of_file() {
    let hex = hex::encode(&*REPORT);
    let base64 = BASE64_STANDARD.encode(&*REPORT);
    let later = [&[7], &REPORT[1..]].concat();
    let mut numbers = json!(*REPORT);
    numbers[9] = 256.into();
    let cases: [(Vec<u8>, &str); _] = [
        (REPORT[..600].into(), "truncated report: expected 1184 bytes, found 600"),
        (gzip(&hex[..1200]), "inside gzip: inside hex: looks like a truncated report"),
        ([&REPORT[..], b"\0"].concat(), "found 1 other bytes after it"),
        (REPORT.repeat(2), "found 1184 other bytes after it"),
        (later.clone(), "found version 7"),
        (later[..600].into(), "found version 7"),
        (later.repeat(2), "found version 7"),
        (vec![0xff; 1184], "found version 4294967295"),
        (hex[1..].into(), "2367 digits, an odd number"),
        (hex.replacen('0', "O", 1).into(), "looks like hex, but is damaged: it holds 'O'"),
        (base64.replacen('A', "!", 1).into(), "looks like base64, but is damaged: it holds '!'"),
        (json!([base64.replacen('A', "!", 1)]).to_string().into(), "it holds '!'"),
        (numbers.to_string().into(), "other than the numbers 0 to 255"),
        (format!("{{\"report\": \"{base64}").into(), "looks like JSON, but is damaged"),
        (json!({ "sig_algo": 1 }).to_string().into(), "missing field `version`"),
        (gzip(&*REPORT)[..100].into(), "looks like gzip, but is damaged"),
        (CHIP.leaf_der()[..500].into(), "truncated certificate"),
        (CHIP.certificate_table()[..500].into(), "points past its end"),
        (azure(1, |bytes| bytes.truncate(1237)), "is truncated at 1237 bytes"),
        (azure(1, |bytes| bytes[1232..1236].fill(0xff)), "is truncated"),
        (azure(1, |bytes| bytes[4] = 3), "unknown version 3"),
        (azure(3, |_| {}), "unknown data version 3"),
        (azure(1, |bytes| bytes[1224] = 4), "report type 4"),
        (azure(1, |bytes| bytes[1228] = 9), "unknown hash type 9"),
    ];
    for (bytes, cause) in cases {
        let error = read_report(&bytes).unwrap_err();
        assert!(error.to_string().contains(cause), "{cause}: {error}");
        assert!(!error.is_other_kind_of_file(), "{error}");
    }
}

#[test]
fn other_kinds_of_file_are_named() {
    let prose = "These reports came from the cluster in the spring. ".repeat(9);
    let facts =
        json!({ "image_id": "02".to_owned() + &"00".repeat(15), "note": prose }).to_string();
    for (bytes, found) in [
        (&b" \n"[..], "nothing"),
        (prose.as_bytes(), "text"),
        (b"[guest]\nmeasurement = 'skip'", "text"),
        (facts.as_bytes(), "JSON"),
        (b"\x89PNG\r\n", "6 bytes of other binary data"),
    ] {
        let error = read_report(bytes).unwrap_err();
        assert!(
            error.to_string().starts_with(&format!("expected an SEV-SNP report, found {found}")),
            "{error}"
        );
        assert!(error.is_other_kind_of_file());
    }
    assert_eq!(read_report(CHIP.leaf_der()).unwrap_err().cause, Cause::OnlyEndorsements);
    assert_eq!(read_endorsements(&REPORT).unwrap_err().cause, Cause::OnlyReport);
}

#[test]
fn size_and_depth_are_bounded() {
    let cause = |bytes: &[u8]| read(bytes).err().map(|error| error.cause);
    let padded = |length| [REPORT.clone(), vec![0; length - REPORT.len()]].concat();
    assert_eq!(cause(&gzip(padded(MAX_BYTES))), None);
    assert_eq!(cause(&gzip(padded(MAX_BYTES + 1))), Some(Cause::UnpacksTooLarge));
    assert_eq!(cause(&padded(MAX_BYTES + 1)), Some(Cause::TooLarge));
    let half = BASE64_STANDARD.encode(gzip(padded(MAX_BYTES / 2 + 1)));
    assert_eq!(cause(json!([half, half]).to_string().as_bytes()), Some(Cause::UnpacksTooLarge));

    let deepest = (0..MAX_DEPTH).fold(REPORT.clone(), |bytes, _| gzip(bytes));
    assert_eq!(cause(&deepest), None);
    assert_eq!(cause(&gzip(deepest)), Some(Cause::TooDeep));
    assert!(matches!(cause(&[b'['; 100_000]), Some(Cause::Damaged { .. })));
}

static SAVED: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let with_table = [REPORT.clone(), CHIP.certificate_table()].concat();
    [azure(2, |_| {}), with_table].iter().flat_map(|bytes| encodings(bytes)).collect()
});

proptest! {
    #[test]
    fn a_cut_file_yields_the_same_report_or_none(form: Index, cut: Index) {
        let saved = form.get(&SAVED);
        if let Ok(evidence) = read_report(&saved[..cut.index(saved.len())]) {
            // A cut inside the last 0x.. can change only the last byte.
            prop_assert_eq!(&evidence.report.as_bytes()[..1183], &REPORT[..1183]);
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_gets_a_printable_error(form: Index, damage in vec(any::<(Index, u8)>(), 1..4)) {
        let mut saved = form.get(&SAVED).clone();
        damage.iter().for_each(|(index, byte)| *index.get_mut(&mut saved) = *byte);
        if let Err(error) = read(&saved) {
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    }
}
