//! The one type in which a secret's value travels.

use std::fmt;

use zeroize::Zeroize;

/// The value of a secret. It cannot be printed, and is wiped on drop.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
#[prost(skip_debug)]
pub struct SecretValue {
    #[prost(bytes = "vec", tag = "1")]
    value: Vec<u8>,
}

impl SecretValue {
    /// The largest value, in bytes.
    pub const MAX_BYTES: usize = 64 << 10;

    /// Takes over `value`.
    pub fn new(value: Vec<u8>) -> Self {
        Self { value }
    }

    /// The bytes. Every call site deserves a security review.
    pub fn expose(&self) -> &[u8] {
        &self.value
    }
}

/// The messages that hold a secret derive `Debug`, so it must exist.
impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl Drop for SecretValue {
    fn drop(&mut self) {
        self.value.zeroize();
    }
}

#[cfg(test)]
mod tests {
    use super::SecretValue;
    use crate::v1::Secret;
    use crate::v1::secret::Content;

    #[test]
    fn a_message_prints_without_its_secret() {
        let secret =
            Secret { name: "key".into(), content: Some(Content::Value(SecretValue::new(vec![7]))) };
        assert_eq!(
            format!("{secret:?}"),
            r#"Secret { name: "key", content: Some(Value([secret])) }"#
        );
    }
}
