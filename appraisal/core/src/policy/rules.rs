//! The kinds of value that a policy's keys take.

use std::fmt;
use std::marker::PhantomData;

use sealroom_util::EvidenceKind;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) const SKIP: &str = "skip";

/// What a policy says of a feature that is on or off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Rule {
    /// It must be off.
    Forbidden,
    /// It may be on or off.
    Allowed,
    /// It must be on.
    Required,
}

impl TryFrom<String> for Rule {
    type Error = &'static str;

    fn try_from(word: String) -> Result<Self, Self::Error> {
        match word.trim().to_ascii_lowercase().as_str() {
            "forbidden" => Ok(Self::Forbidden),
            "allowed" => Ok(Self::Allowed),
            "required" => Ok(Self::Required),
            _ => Err(r#"expected "forbidden", "allowed" or "required""#),
        }
    }
}

/// Whether a report may come without a CRL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", try_from = "String")]
pub enum CrlRule {
    /// A CRL is checked if there is one.
    IfSupplied,
    /// No report is accepted without a current CRL.
    Required,
    /// Required only under AMD's roots. A simulated root has no key service to issue one.
    RequiredForAmd,
}

impl CrlRule {
    pub(crate) fn requires_one(self, roots: &crate::Roots) -> bool {
        self == Self::Required
            || self == Self::RequiredForAmd && roots.evidence_kind() != EvidenceKind::Simulated
    }
}

impl TryFrom<String> for CrlRule {
    type Error = &'static str;

    fn try_from(word: String) -> Result<Self, Self::Error> {
        match word.trim().to_ascii_lowercase().as_str() {
            "if-supplied" => Ok(Self::IfSupplied),
            "required" => Ok(Self::Required),
            "required-for-amd" => Ok(Self::RequiredForAmd),
            _ => Err(r#"expected "if-supplied", "required" or "required-for-amd""#),
        }
    }
}

/// The values that a field may have. Written as one value, a list, or `"skip"`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Expected<T> {
    /// Nothing matches. Written as an empty list.
    Unset,
    /// Everything matches.
    Skip,
    /// Any of these matches.
    OneOf(Vec<T>),
}

impl<T> Expected<T> {
    /// With no value, nothing matches.
    pub fn one_of(values: impl IntoIterator<Item = T>) -> Self {
        let values: Vec<T> = values.into_iter().collect();
        if values.is_empty() { Self::Unset } else { Self::OneOf(values) }
    }
}

impl<T: Serialize> Serialize for Expected<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Unset => serializer.collect_seq(std::iter::empty::<T>()),
            Self::Skip => serializer.serialize_str(SKIP),
            Self::OneOf(values) => serializer.collect_seq(values),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Expected<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ExpectedVisitor(PhantomData))
    }
}

/// By hand, since an untagged enum would hide why a value is wrong.
struct ExpectedVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ExpectedVisitor<T> {
    type Value = Expected<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a value, a list of values, or \"{SKIP}\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        if text.eq_ignore_ascii_case(SKIP) {
            return Ok(Expected::Skip);
        }
        T::deserialize(text.into_deserializer()).map(|value| Expected::one_of([value]))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        T::deserialize(number.into_deserializer()).map(|value| Expected::one_of([value]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Expected::one_of)
    }
}
