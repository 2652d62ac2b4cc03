//! A master key in a PKCS#11 token. A key that is generated here cannot be extracted from the
//! token.

use anyhow::{Context, bail};
use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::mechanism::aead::GcmParams;
use cryptoki::object::{Attribute, KeyType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use zeroize::Zeroizing;

use super::Sealed;
use super::master::{CONTEXT, MasterKey, WRONG_KEY};
use crate::config::{Pkcs11Settings, read_password};

pub(super) struct Token {
    session: Session,
    key: ObjectHandle,
}

pub(super) fn open(settings: &Pkcs11Settings, may_create: bool) -> anyhow::Result<Token> {
    let open = || {
        let session = log_in(settings, may_create)?;
        let label = Attribute::Label(settings.key.clone().into_bytes());
        let named =
            [Attribute::Class(ObjectClass::SECRET_KEY), Attribute::KeyType(KeyType::AES), label];
        let key = match session.find_objects(&named)?[..] {
            [key] => key,
            [] if may_create => {
                let kept_inside = [
                    Attribute::ValueLen(32.into()),
                    Attribute::Token(true),
                    Attribute::Private(true),
                    Attribute::Sensitive(true),
                    Attribute::Extractable(false),
                    Attribute::Encrypt(true),
                    Attribute::Decrypt(true),
                ];
                session.generate_key(&Mechanism::AesKeyGen, &[&named[..], &kept_inside].concat())?
            }
            ref keys => {
                bail!("expected one AES key labelled {:?}, found {}", settings.key, keys.len())
            }
        };
        Ok(Token { session, key })
    };
    open().with_context(|| format!("PKCS#11 token {:?}", settings.token))
}

fn log_in(settings: &Pkcs11Settings, to_write: bool) -> anyhow::Result<Session> {
    // A change of master key opens two keys, perhaps on one token.
    let unless_done = |result| match result {
        Err(Error::Pkcs11(
            RvError::CryptokiAlreadyInitialized | RvError::UserAlreadyLoggedIn,
            _,
        )) => Ok(()),
        result => result,
    };
    let module =
        Pkcs11::new(&settings.module).with_context(|| settings.module.display().to_string())?;
    unless_done(module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)))?;
    for slot in module.get_slots_with_token()? {
        if module.get_token_info(slot)?.label() == settings.token {
            let session =
                if to_write { module.open_rw_session(slot) } else { module.open_ro_session(slot) }?;
            let pin = read_password(&settings.pin_file)?.as_str().into();
            unless_done(session.login(UserType::User, Some(&pin)))?;
            return Ok(session);
        }
    }
    bail!("the module has no token with that label")
}

fn gcm(nonce: &mut [u8]) -> Result<Mechanism<'_>, Error> {
    GcmParams::new(nonce, CONTEXT, 128.into()).map(Mechanism::AesGcm)
}

impl MasterKey for Token {
    fn wrap(&self, key: &[u8]) -> anyhow::Result<Sealed> {
        let mut nonce = [0; 12];
        self.session.generate_random_slice(&mut nonce)?;
        // Some tokens choose the nonce themselves, and write it over ours.
        let ciphertext = self.session.encrypt(&gcm(&mut nonce)?, self.key, key)?;
        Ok(Sealed::of(&nonce, &ciphertext))
    }

    fn unwrap(&self, wrapped: &Sealed) -> anyhow::Result<Zeroizing<Vec<u8>>> {
        let (&(mut nonce), ciphertext) = wrapped.parts().context(WRONG_KEY)?;
        self.session
            .decrypt(&gcm(&mut nonce)?, self.key, ciphertext)
            .map(Zeroizing::new)
            .context(WRONG_KEY)
    }
}
