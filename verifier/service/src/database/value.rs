//! Parameters and rows.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// A parameter or column value. Backups store its serialised form.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob { base64: sealroom_audit::record::Bytes },
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::database::Value::from($value)),*] };
}
pub(crate) use params;

pub(crate) trait FromValue: Sized {
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl From<$type> for Value {
            fn from(number: $type) -> Self {
                Self::Integer(i64::try_from(number).unwrap_or(i64::MAX))
            }
        }

        impl FromValue for $type {
            fn from_value(value: &Value) -> Option<Self> {
                let Value::Integer(number) = value else { return None };
                (*number).try_into().ok()
            }
        }
    )*};
}
integers!(i64, u32, u64, usize);

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Integer(flag.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Blob { base64: sealroom_audit::record::Bytes(bytes) }
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl FromValue for bool {
    fn from_value(value: &Value) -> Option<Self> {
        i64::from_value(value).map(|number| number != 0)
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Text(text) = value { Some(text.clone()) } else { None }
    }
}

impl FromValue for Vec<u8> {
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Blob { base64 } = value { Some(base64.0.clone()) } else { None }
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

pub(crate) struct Row {
    pub(super) columns: Arc<[String]>,
    pub(crate) values: Vec<Value>,
}

impl Row {
    pub(crate) fn get<T: FromValue>(&self, column: &str) -> Result<T, Error> {
        let value = self.columns.iter().zip(&self.values).find(|(name, _)| *name == column);
        value
            .and_then(|(_, value)| T::from_value(value))
            .ok_or_else(|| Error::Internal(format!("column {column} is damaged")))
    }

    pub(crate) fn parsed<T: FromStr<Err: Display>>(&self, column: &str) -> Result<T, Error> {
        self.get::<String>(column)?.parse().map_err(Error::internal)
    }

    pub(crate) fn optional<T: FromStr<Err: Display>>(
        &self,
        column: &str,
    ) -> Result<Option<T>, Error> {
        self.get::<Option<String>>(column)?.map(|_| self.parsed(column)).transpose()
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T, Error> {
        Ok(serde_json::from_str(&self.get::<String>(column)?)?)
    }

    pub(crate) fn time(&self, column: &str) -> Result<sealroom_util::Timestamp, Error> {
        sealroom_util::Timestamp::from_unix(self.get(column)?).map_err(Error::internal)
    }
}
