//! What people type and save reads as they meant it, and the rest is refused.

use std::collections::BTreeMap;

use proptest::prelude::*;
use sealroom_util::hex_bytes::HexError;
use sealroom_util::text::{self, TextError};
use sealroom_util::{Printable, Sha256Digest, Timestamp, TimestampError, file};

const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

#[test]
fn hex_reads_in_any_case_and_names_its_faults() {
    let digest = Sha256Digest::of(b"abc");
    assert_eq!(Sha256Digest::of_reader(&b"abc"[..]).unwrap(), digest);
    assert_eq!(format!(" 0x{}\n", ABC.to_uppercase()).parse(), Ok(digest));
    assert_eq!(serde_json::to_value(digest).unwrap(), ABC);
    let short = HexError::Length { expected: 64, actual: 3 };
    assert_eq!("abc".parse::<Sha256Digest>(), Err(short));
    assert_eq!("ag".parse::<Sha256Digest>(), Err(HexError::Digit('g')));
}

#[test]
fn times_read_with_offsets_and_as_dates() {
    let midnight = Timestamp::from_unix(1_893_456_000);
    assert_eq!("2030-01-01".parse(), midnight);
    assert_eq!("2030-01-01T02:00:00+02:00".parse(), midnight);
    assert_eq!("1969-12-31".parse::<Timestamp>(), Err(TimestampError::Range));
    assert_eq!(Timestamp::from_unix(i64::MAX), Err(TimestampError::Range));
}

#[test]
fn toml_reads_alike_however_it_was_saved() {
    let saved = "\u{feff}a = 1\r\n\r\nb = 2\r\n";
    let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [saved.as_bytes(), &little, &big] {
        let table: BTreeMap<String, u8> = text::parse_toml(bytes).unwrap();
        assert_eq!(table, BTreeMap::from([("a".into(), 1), ("b".into(), 2)]));
    }
    assert_eq!(text::decode(&little[..5]), Err(TextError::Encoding));
}

#[test]
fn toml_faults_name_their_line() {
    let error = text::parse_toml::<BTreeMap<String, u8>>(b"a = 1\n\nb = 'x'").unwrap_err();
    assert!(error.to_string().starts_with("line 3: "), "{error}");
    let deep = format!("a = {}", "[".repeat(100_000));
    assert!(text::parse_toml::<toml::Table>(deep.as_bytes()).is_err());
}

#[test]
fn a_file_past_its_limit_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("four");
    file::write_private(&path, b"four").unwrap();
    assert_eq!(file::read(&path, 4).unwrap(), b"four");
    let error = file::read(&path, 3).unwrap_err().to_string();
    assert!(error.ends_with("four: larger than the limit of 3 bytes"), "{error}");
}

#[test]
fn untrusted_text_cannot_steer_a_terminal() {
    let shown = Printable("é\x1b[2J\n\u{202e}").to_string();
    assert_eq!(shown, r"é\u{1b}[2J\n\u{202e}");
}

proptest! {
    #[test]
    fn digests_survive_their_text_form(bytes: [u8; 32]) {
        let digest = Sha256Digest::from_bytes(bytes);
        prop_assert_eq!(digest.to_string().parse(), Ok(digest));
    }

    #[test]
    fn times_survive_their_text_form(seconds in 0..=253_402_300_799_i64) {
        let time = Timestamp::from_unix(seconds).unwrap();
        prop_assert_eq!(time.to_string().parse(), Ok(time));
    }

    #[test]
    fn decoded_text_has_no_carriage_return(bytes: Vec<u8>) {
        prop_assert!(!text::decode(&bytes).unwrap_or_default().contains('\r'));
    }
}

#[cfg(unix)]
#[test]
fn a_link_is_followed_and_a_pipe_is_written_to() {
    let folder = tempfile::tempdir().unwrap();
    let [real, link, pipe] = ["real", "link", "pipe"].map(|name| folder.path().join(name));
    std::os::unix::fs::symlink("real", &link).unwrap();
    for text in ["new", "newer"] {
        file::write_private(&link, text.as_bytes()).unwrap();
        assert!(link.is_symlink() && std::fs::read_to_string(&real).unwrap() == text);
    }
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut reader = std::fs::File::options().read(true).write(true).open(&pipe).unwrap();
    file::write_public(&pipe, b"piped").unwrap();
    assert!(!pipe.is_file());
    let mut read = [0; 5];
    std::io::Read::read_exact(&mut reader, &mut read).unwrap();
    assert_eq!(&read, b"piped");
}
