//! Fixed-size byte strings that people read and write as hex.

#[doc(hidden)]
pub use serde;

/// Why text is not a byte string of the wanted size.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HexError {
    /// There are too many digits or too few.
    #[error("expected {expected} hex digits, found {actual}")]
    Length {
        /// Digits wanted.
        expected: usize,
        /// Digits given.
        actual: usize,
    },
    /// A character is not a hex digit.
    #[error("expected a hex digit, found {0:?}")]
    Digit(char),
}

/// A byte string has the wrong size.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected} bytes, found {actual}")]
pub struct LengthError {
    /// Bytes wanted.
    pub expected: usize,
    /// Bytes given.
    pub actual: usize,
}

/// Reads `N` bytes of hex in either case, ignoring surrounding space and a `0x` prefix.
pub fn decode<const N: usize>(text: &str) -> Result<[u8; N], HexError> {
    let text = text.trim();
    let digits = ["0x", "0X"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
    if let Some(stray) = digits.chars().find(|c| !c.is_ascii_hexdigit()) {
        return Err(HexError::Digit(stray));
    }
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes)
        .map_err(|_| HexError::Length { expected: 2 * N, actual: digits.len() })?;
    Ok(bytes)
}

/// Writes lower-case hex. An appraisal prints a dozen digests, so this avoids a call for each byte.
pub fn write(bytes: &[u8], f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
    bytes.chunks(64).try_for_each(|chunk| {
        let digits = &mut [0; 128][..2 * chunk.len()];
        hex::encode_to_slice(chunk, digits).map_err(|_| std::fmt::Error)?;
        f.write_str(str::from_utf8(digits).map_err(|_| std::fmt::Error)?)
    })
}

/// Declares a public, fixed-size byte string that prints, parses and serialises as lower-case hex.
///
/// Never use it for a secret: the type can be printed and compares in variable time.
#[macro_export]
macro_rules! hex_bytes {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident($length:expr);) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name([u8; $length]);

        impl $name {
            /// The size in bytes.
            $visibility const LEN: usize = $length;

            /// Wraps the bytes.
            $visibility const fn from_bytes(bytes: [u8; $length]) -> Self {
                Self(bytes)
            }

            /// The bytes.
            $visibility const fn as_bytes(&self) -> &[u8; $length] {
                &self.0
            }
        }

        impl TryFrom<&[u8]> for $name {
            type Error = $crate::hex_bytes::LengthError;

            fn try_from(bytes: &[u8]) -> Result<Self, Self::Error> {
                bytes.try_into().map(Self).map_err(|_| $crate::hex_bytes::LengthError {
                    expected: Self::LEN,
                    actual: bytes.len(),
                })
            }
        }

        impl ::core::fmt::Display for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                $crate::hex_bytes::write(self.as_bytes(), f)
            }
        }

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Display::fmt(self, f)
            }
        }

        impl ::core::str::FromStr for $name {
            type Err = $crate::hex_bytes::HexError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $crate::hex_bytes::decode(text).map(Self::from_bytes)
            }
        }

        $crate::serde_as_text!($name);
    };
}

/// Serialises a type through its `Display` and `FromStr`.
#[macro_export]
macro_rules! serde_as_text {
    ($name:ty) => {
        impl $crate::hex_bytes::serde::Serialize for $name {
            fn serialize<S>(&self, serializer: S) -> Result<S::Ok, S::Error>
            where
                S: $crate::hex_bytes::serde::Serializer,
            {
                serializer.collect_str(self)
            }
        }

        impl<'de> $crate::hex_bytes::serde::Deserialize<'de> for $name {
            fn deserialize<D>(deserializer: D) -> Result<Self, D::Error>
            where
                D: $crate::hex_bytes::serde::Deserializer<'de>,
            {
                <String as $crate::hex_bytes::serde::Deserialize>::deserialize(deserializer)?
                    .parse()
                    .map_err(<D::Error as $crate::hex_bytes::serde::de::Error>::custom)
            }
        }
    };
}
