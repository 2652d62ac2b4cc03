//! Evidence in JSON. Every tool has its own keys, so each value is recognised by its content.

use sealroom_appraisal::Endorsements;
use serde::Deserialize;
use serde_json::Value;

use crate::fields::Fields;
use crate::layers::Reader;
use crate::text::MIN_ENCODED_LEN;
use crate::{Cause, Contents, Error, Evidence, Layer};

/// `None` if the text does not start like JSON.
pub(crate) fn parse(text: &str) -> Result<Option<Value>, Cause> {
    let mut start = text.chars().filter(|c| !c.is_whitespace());
    let is_meant = match (start.next(), start.next()) {
        (Some('{' | '"'), _) => true,
        // TOML and logs start with a bracket too.
        (Some('['), Some(next)) => next.is_ascii_digit() || "{[\"".contains(next),
        _ => false,
    };
    is_meant
        .then(|| serde_json::from_str(text).map_err(|fault| Cause::damaged(Layer::Json, fault)))
        .transpose()
}

/// Gathers the one report and all the certificates. `None` if there are neither.
pub(crate) fn search(document: &Value, reader: &mut Reader) -> Result<Option<Contents>, Error> {
    let mut search = Search {
        reader,
        evidence: None,
        endorsements: Endorsements::default(),
        damaged_value: None,
    };
    search.visit(document)?;
    let Search { evidence, endorsements, damaged_value, .. } = search;
    match (evidence, damaged_value) {
        (Some(evidence), _) => Ok(Some(Contents::Evidence(Evidence { endorsements, ..evidence }))),
        (None, Some(damaged_value)) => Err(damaged_value),
        (None, None) => {
            Ok((!endorsements.is_empty()).then_some(Contents::Endorsements(endorsements)))
        }
    }
}

struct Search<'a> {
    reader: &'a mut Reader,
    evidence: Option<Evidence>,
    endorsements: Endorsements,
    /// A damaged value that may have been the report. It is ignored if a valid report is found too.
    damaged_value: Option<Error>,
}

impl Search<'_> {
    /// The parser bounds the recursion, at 128 levels.
    fn visit(&mut self, value: &Value) -> Result<(), Error> {
        match value {
            Value::String(text) => self.consider(text.as_bytes()),
            Value::Array(items) => match Vec::<u8>::deserialize(value) {
                Ok(bytes) => self.consider(&bytes),
                Err(_) => {
                    if items.len() >= MIN_ENCODED_LEN && items[0].is_number() {
                        let fault = "a list holds something other than the numbers 0 to 255";
                        self.damaged_value.get_or_insert(Cause::damaged(Layer::Json, fault).into());
                    }
                    items.iter().try_for_each(|item| self.visit(item))
                }
            },
            Value::Object(members) if members.contains_key("sig_algo") => {
                let fields = Fields::deserialize(value)
                    .map_err(|fault| Cause::damaged(Layer::Json, fault))?;
                self.keep(Contents::Evidence(fields.into_report()?.into()))
            }
            Value::Object(members) => members.values().try_for_each(|member| self.visit(member)),
            _ => Ok(()),
        }
    }

    fn consider(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if bytes.len() < MIN_ENCODED_LEN {
            return Ok(());
        }
        match self.reader.read(bytes) {
            Ok(contents) => self.keep(contents),
            Err(error) => match error.cause {
                Cause::Unrecognised { .. } => Ok(()),
                Cause::Damaged { .. } => {
                    self.damaged_value.get_or_insert(error);
                    Ok(())
                }
                _ => Err(error),
            },
        }
    }

    fn keep(&mut self, contents: Contents) -> Result<(), Error> {
        let mut found = match contents {
            Contents::Endorsements(found) => return Ok(self.endorsements.merge(&found)?),
            Contents::Evidence(found) => found,
        };
        self.endorsements.merge(&found.endorsements)?;
        // A document may give one report both bare and in Azure's wrapper.
        if let Some(earlier) = self.evidence.take() {
            let claims = earlier.azure_claims.as_ref().zip(found.azure_claims.as_ref());
            if earlier.report != found.report || claims.is_some_and(|(one, other)| one != other) {
                return Err(Cause::SeveralReports.into());
            }
            found.azure_claims = found.azure_claims.or(earlier.azure_claims);
        }
        self.evidence = Some(found);
        Ok(())
    }
}
