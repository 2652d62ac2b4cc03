use std::str::FromStr;

use proptest::prelude::*;
use sealroom_identity::{
    ClientName, KeyError, PrivateKey, PublicKey, SandboxId, SecretName, TrustDomain, WorkloadName,
    length_prefixed,
};

fn has_grammar<T: FromStr + serde::de::DeserializeOwned>(limit: usize, capitals: bool) {
    let check = |text: &str, valid| {
        assert_eq!(text.parse::<T>().is_ok(), valid, "{text:?}");
        assert_eq!(serde_json::from_value::<T>(text.into()).is_ok(), valid, "{text:?}");
    };
    for text in ["a", "0", "_a.b-c", &"a".repeat(limit)] {
        check(text, true);
    }
    check("Name", capitals);
    for text in
        ["", ".", "..", "-a", "a/b", "a:b", "a b", "a\n", "a\0", "é", &"a".repeat(limit + 1)]
    {
        check(text, false);
    }
}

#[test]
fn each_kind_of_name_keeps_its_grammar() {
    has_grammar::<TrustDomain>(255, false);
    has_grammar::<WorkloadName>(63, true);
    has_grammar::<ClientName>(63, true);
    has_grammar::<SecretName>(128, true);
}

#[test]
fn a_refused_name_is_shown_short_and_escaped() {
    let error = "\x1b[2J".repeat(10_000).parse::<WorkloadName>().unwrap_err().to_string();
    assert!(error.len() < 512 && !error.contains('\x1b'), "{error:?}");
}

#[test]
fn a_public_key_has_one_encoding() {
    let key = PrivateKey::generate().unwrap().public().clone();
    let der = key.as_der();
    assert_eq!(PublicKey::from_der(der).as_ref(), Ok(&key));
    assert_eq!(key.to_string().parse().as_ref(), Ok(&key));
    let with = |at: usize, byte| [&der[..at], &[byte], &der[at + 1..]].concat();
    for (fault, der) in [
        ("empty", vec![]),
        ("short", der[..119].to_vec()),
        ("long", [der, &[0]].concat()),
        ("another curve", with(19, 0x23)),
        ("hybrid point", with(23, 6 | (der[119] & 1))),
        ("off the curve", with(119, der[119] ^ 1)),
    ] {
        assert_eq!(PublicKey::from_der(&der), Err(KeyError::Public), "{fault}");
        assert_eq!(hex::encode(der).parse::<PublicKey>(), Err(KeyError::Public), "{fault}");
    }
}

proptest! {
    #[test]
    fn an_accepted_name_is_one_plain_path_segment(text in "[a-bA./:\\\\ é\n-]{0,4}") {
        if let Ok(name) = text.parse::<SecretName>() {
            prop_assert_eq!(name.as_str(), &text);
            prop_assert_eq!(std::path::Path::new(&text).file_name(), Some(text.as_ref()));
            prop_assert!(text.bytes().all(|byte| byte.is_ascii_graphic()));
        }
    }

    #[test]
    fn a_sandbox_id_depends_on_the_whole_report_id(mut report_id: [u8; 32], at in 0..32_usize) {
        let id = SandboxId::of_report_id(&report_id);
        prop_assert_eq!(id.to_string().parse(), Ok(id));
        report_id[at] ^= 1;
        prop_assert_ne!(SandboxId::of_report_id(&report_id), id);
    }

    #[test]
    fn moving_a_boundary_changes_the_joined_fields(bytes: [u8; 8], first in 0..=8_usize, second in 0..=8_usize) {
        let joined = |at| length_prefixed(&[&bytes[..at], &bytes[at..]]);
        prop_assert_eq!(joined(first) == joined(second), first == second);
    }
}
