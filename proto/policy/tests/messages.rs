//! Policies as gRPC messages.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use sealroom_appraisal::{Policy, PolicyError};
use sealroom_policy::{Error, from_message, to_message};
use sealroom_proto::v1;
use sealroom_proto::v1::tcb_floors::Kind;

/// No field has its default.
fn unusual() -> Policy {
    let text = format!(
        "version = 1
[guest]
measurement = '{measurement}'
host_data = '{host_data}'
report_data = '{report_data}'
vmpl = [1, 2]
report_id = '{report_id}'
migration_agent_id = '{migration_agent_id}'
family_id = '{family_id}'
image_id = '{image_id}'
id_key = '{id_key}'
min_svn = 3
min_abi = '1.51'
debug = 'required'
migration_agent = 'required'
cxl = 'required'
smt = 'required'
single_socket = 'forbidden'
aes_256_xts = 'required'
rapl_disabled = 'forbidden'
ciphertext_hiding = 'required'
page_swap_disabled = 'forbidden'
[platform]
product = ['Genoa', 'Turin']
chip_id = '{chip_id}'
csp_id = 'cloud'
masked_chip_id = 'required'
crl = 'required'
alias_check = 'allowed'
tio = 'required'
unknown_features = 'required'
smt_enabled = 'required'
tsme_enabled = 'forbidden'
ecc_enabled = 'required'
rapl_off = 'forbidden'
ciphertext_hidden = 'required'
iommu_write_safe = 'forbidden'
[firmware]
min_version = '1.55.40'
provisional = 'forbidden'
tcb_floor = [
  {{ cpu = '1a/02/1', fmc = 1, bootloader = 2, tee = 3, snp = 4, microcode = 5, mitigations = 6 }},
  {{ cpu = 'Milan', snp = 7, microcode = 8 }},
]
",
        measurement = "01".repeat(48),
        host_data = "02".repeat(32),
        report_data = "03".repeat(64),
        report_id = "05".repeat(32),
        migration_agent_id = "06".repeat(32),
        family_id = "07".repeat(16),
        image_id = "08".repeat(16),
        id_key = "09".repeat(48),
        chip_id = "16".repeat(64),
    );
    Policy::from_toml(text.as_bytes()).unwrap()
}

fn refusal(change: impl FnOnce(&mut v1::AppraisalPolicy)) -> Error {
    let mut message = to_message(&unusual());
    change(&mut message);
    from_message(message).unwrap_err()
}

fn guest(message: &mut v1::AppraisalPolicy) -> &mut v1::GuestPolicy {
    message.guest.as_mut().unwrap()
}

fn floors(message: &mut v1::AppraisalPolicy) -> &mut Vec<v1::TcbFloor> {
    let floors = message.firmware.as_mut().unwrap().tcb_floor.as_mut().unwrap();
    let Some(Kind::Listed(list)) = &mut floors.kind else { unreachable!() };
    &mut list.floors
}

/// The verifier stores and hashes the text of the policy that it receives.
#[test]
fn a_policy_keeps_every_field_and_its_text() {
    let skipping = b"version = 1\nplatform.crl = 'if-supplied'\nfirmware.tcb_floor = 'skip'";
    for policy in [
        unusual(),
        Policy::default(),
        Policy::default().with_explicit_floors().skipping_measurement(),
        Policy::from_toml(skipping).unwrap(),
    ] {
        let received = from_message(to_message(&policy)).unwrap();
        assert_eq!(received.to_toml(), policy.to_toml());
        assert_eq!(received, policy);
    }
}

#[test]
fn no_field_has_a_default() {
    assert_eq!(refusal(|it| it.platform = None), Error::Unset("platform"));
    assert_eq!(refusal(|it| guest(it).measurement = None), Error::Unset("measurement"));
    assert_eq!(refusal(|it| guest(it).vmpl = Some(Default::default())), Error::Unset("vmpl"));
    assert_eq!(refusal(|it| guest(it).min_svn = None), Error::Unset("min_svn"));
    assert_eq!(refusal(|it| floors(it)[0].snp = None), Error::Unset("snp"));
    assert_eq!(
        refusal(|it| it.firmware.as_mut().unwrap().tcb_floor = None),
        Error::Unset("tcb_floor")
    );
    for value in [0, 99] {
        assert_eq!(refusal(|it| guest(it).debug = value), Error::Unset("debug"));
        assert_eq!(refusal(|it| it.platform.as_mut().unwrap().crl = value), Error::Unset("crl"));
    }
    assert!(matches!(
        refusal(|it| guest(it).min_abi.clear()),
        Error::Value { field: "min_abi", .. }
    ));
}

#[test]
fn a_message_is_checked_like_a_file() {
    assert_eq!(refusal(|it| it.version = 2), Error::Policy(PolicyError::Version(2)));
    assert!(matches!(
        refusal(|it| floors(it)[0].snp = Some(256)),
        Error::Value { field: "snp", .. }
    ));
    assert!(matches!(refusal(|it| floors(it)[0].cpu = "Milan".into()), Error::Policy(_)));
}
