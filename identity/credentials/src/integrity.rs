//! Data Integrity proofs of the suite `eddsa-jcs-2022`.

use sealroom_identity::KeyError;
use sealroom_util::{Sha256Digest, Timestamp};
use serde_json::{Value, json};

use crate::ed25519::{Ed25519Key, from_multibase, to_multibase};
use crate::json::canonical;
use crate::refusal::signed;
use crate::{Cause, Multikey, Refusal};

const TYPE: &str = "DataIntegrityProof";
const SUITE: &str = "eddsa-jcs-2022";
pub(crate) const ASSERTION: &str = "assertionMethod";
pub(crate) const AUTHENTICATION: &str = "authentication";

pub(crate) fn options(method: &str, purpose: &str, now: Timestamp) -> Value {
    json!({
        "type": TYPE,
        "cryptosuite": SUITE,
        "created": now,
        "verificationMethod": method,
        "proofPurpose": purpose,
    })
}

pub(crate) fn sign(
    mut document: Value,
    mut proof: Value,
    key: &Ed25519Key,
) -> Result<Value, KeyError> {
    proof["@context"] = document["@context"].clone();
    proof["proofValue"] = to_multibase(&key.sign(&hashes(&proof, &document))?).into();
    document["proof"] = proof;
    Ok(document)
}

fn hashes(options: &Value, document: &Value) -> Vec<u8> {
    [options, document].map(|part| *Sha256Digest::of(&canonical(part)).as_bytes()).concat()
}

/// A proof that was taken off its document, and that nothing has checked.
pub(crate) struct Proof {
    pub(crate) options: Value,
    value: String,
}

impl Proof {
    pub(crate) fn take(document: &mut Value) -> Result<Self, Refusal> {
        let take = |from: &mut Value, name| from.as_object_mut()?.shift_remove(name);
        let unsigned = || Cause::Algorithm.refusal("one Data Integrity proof", "none");
        let mut options = take(document, "proof").ok_or_else(unsigned)?;
        let Some(Value::String(value)) = take(&mut options, "proofValue") else {
            return Err(unsigned());
        };
        Cause::Algorithm.unless_equal(TYPE, &options["type"])?;
        Cause::Algorithm.unless_equal(SUITE, &options["cryptosuite"])?;
        Ok(Self { options, value })
    }

    pub(crate) fn verify(
        &self,
        document: &Value,
        method: &str,
        purpose: &str,
        key: &Multikey,
    ) -> Result<(), Refusal> {
        Cause::Key.unless_equal(method, &self.options["verificationMethod"])?;
        Cause::Type.unless_equal(purpose, &self.options["proofPurpose"])?;
        let mut options = self.options.clone();
        if let Some(context) = options.get("@context") {
            Cause::Context.unless_equal(&document["@context"], context)?;
        }
        let signature = match from_multibase::<64>(&self.value) {
            Some(signature) => {
                if let Some(context) = document.get("@context") {
                    options["@context"] = context.clone();
                }
                signature.to_vec()
            }
            // The Agent Network Protocol's form, which is base64url and signs the options unchanged.
            None => crate::jws::decode(&self.value).unwrap_or_default(),
        };
        signed(key.signed(&hashes(&options, document), &signature))
    }
}
