//! A stored chip comes back whole, or not at all.

use sealroom_fake_amd::{Error, FakeAmd, Guest};

#[test]
fn a_stored_chip_signs_as_before_and_damage_is_refused() -> Result<(), Error> {
    let chip = FakeAmd::generate()?;
    let stored = chip.to_bytes();
    let loaded = FakeAmd::from_bytes(&stored)?;
    assert_eq!(loaded.sign(&Guest::default()), chip.sign(&Guest::default()));
    assert_eq!(loaded.certificate_table(), chip.certificate_table());

    for index in (0..stored.len()).step_by(7) {
        assert!(FakeAmd::from_bytes(&stored[..index]).is_err());
        let mut damaged = stored.to_vec();
        damaged[index] ^= 1;
        assert!(FakeAmd::from_bytes(&damaged).is_err());
    }

    let mut later = stored.to_vec();
    later[b"sealroom simulated chip\0".len()] = 2;
    let refusal = Error::Version { expected: 1, actual: 2 };
    assert_eq!(FakeAmd::from_bytes(&later).err(), Some(refusal));
    Ok(())
}

#[test]
fn each_installation_has_its_own_root() -> Result<(), Error> {
    assert_ne!(FakeAmd::generate()?.root_der(), FakeAmd::generate()?.root_der());
    Ok(())
}
