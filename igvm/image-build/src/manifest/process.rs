//! Arguments and environment variables from the image manifest, checked so that `execve` accepts them.

use serde::Deserialize;

/// A quarter of Linux's limit on one argument or variable.
const MAX_BYTES: usize = 32 << 10;

/// An argument, or a variable's value.
#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Argument(pub(super) String);

impl TryFrom<String> for Argument {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_BYTES || text.contains('\0') {
            return Err(format!("expected text without NUL, of at most {MAX_BYTES} bytes"));
        }
        Ok(Self(text))
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct VariableName(pub(super) String);

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.len() > MAX_BYTES || !is_identifier(&name) {
            return Err(format!("expected a variable's name like LOG_LEVEL, found {name:.80?}"));
        }
        Ok(Self(name))
    }
}

/// A Python module's full name.
#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ModuleName(pub(super) String);

impl TryFrom<String> for ModuleName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.len() > MAX_BYTES || !name.split('.').all(is_identifier) {
            return Err(format!("expected a module's name like scipy.stats, found {name:.80?}"));
        }
        Ok(Self(name))
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
