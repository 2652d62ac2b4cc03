//! The checks. Each compares one thing and says what it expected and what it found.

mod authenticity;
mod firmware;
mod guest;
mod platform;
mod revocation;

use std::fmt::Display;

use crate::policy::{Expected, Rule};
use crate::{Check, Feature, Outcome};
pub(crate) use authenticity::{authenticity, product_of, report_format, without_leaf};
pub(crate) use firmware::firmware;
pub(crate) use guest::guest;
pub(crate) use platform::platform;
pub(crate) use revocation::Revocation;

/// A long allow-list would make the message unreadable.
const MAX_VALUES_SHOWN: usize = 8;
const ANYTHING: &str = "anything";

/// A table of the policy. Each check is named after its key in that table.
#[derive(Clone, Copy)]
struct Section(&'static str);

impl Section {
    fn equals<T: PartialEq + Display>(
        self,
        key: &str,
        expected: &Expected<T>,
        actual: &T,
    ) -> Check {
        self.matches(key, expected, |value| value == actual, actual.to_string())
    }

    fn matches<T: Display>(
        self,
        key: &str,
        expected: &Expected<T>,
        is_match: impl Fn(&T) -> bool,
        actual: String,
    ) -> Check {
        let section = self.0;
        match expected {
            Expected::Skip => Check::new(key, Outcome::Skipped, ANYTHING, actual),
            Expected::Unset => {
                Check::that(key, false, "a value in the policy, which has none", actual).or_advise(
                    format_args!(
                        "Under [{section}] in the policy, set {key} to {}, or to \"skip\".",
                        source_of(key)
                    ),
                )
            }
            Expected::OneOf(values) => Check::that(
                key,
                values.iter().any(is_match),
                alternatives(values),
                actual,
            )
            .or_advise(format_args!(
                "Find out why it differs. Add it to {key} under [{section}] only if you trust it."
            )),
        }
    }

    fn features(
        self,
        rules: impl Iterator<Item = (Feature, Rule)>,
        field: u64,
    ) -> impl Iterator<Item = Check> {
        rules.map(move |(feature, rule)| {
            self.feature(feature.name(), rule, feature.is_on(field), feature.meaning())
        })
    }

    fn feature(self, key: &str, rule: Rule, is_on: bool, meaning: &str) -> Check {
        let word = |on| if on { "on" } else { "off" };
        let wanted = match rule {
            Rule::Allowed => return Check::new(key, Outcome::Skipped, ANYTHING, word(is_on)),
            Rule::Forbidden => false,
            Rule::Required => true,
        };
        Check::that(key, is_on == wanted, word(wanted), word(is_on)).or_advise(format_args!(
            "On means that {meaning}. Have the operator change it, or set {key} = \"allowed\" under [{}].",
            self.0
        ))
    }

    fn at_least<T: Ord + Default + Display>(self, key: &str, floor: &T, actual: &T) -> Check {
        if *floor == T::default() {
            return Check::new(key, Outcome::Skipped, ANYTHING, actual.to_string());
        }
        Check::that(key, actual >= floor, format!("at least {floor}"), actual.to_string())
            .or_advise(format_args!("Have it updated, or lower {key} under [{}].", self.0))
    }
}

/// Tells the user where to get an expected value, since a value copied from the evidence would
/// prove nothing.
fn source_of(key: &str) -> &'static str {
    match key {
        "measurement" => "the launch digest of the image that you built",
        "host_data" => "what the host was to bind at launch (zeros if nothing)",
        "report_data" => {
            "the nonce that you gave the guest, without which an old report passes too"
        }
        "csp_id" => "the name of the cloud provider whose VLEKs you trust",
        _ => "the value that you expect",
    }
}

fn alternatives<T: Display>(values: &[T]) -> String {
    let mut shown: Vec<String> = values.iter().take(MAX_VALUES_SHOWN).map(T::to_string).collect();
    if values.len() > MAX_VALUES_SHOWN {
        shown.push(format!("{} more", values.len() - MAX_VALUES_SHOWN));
    }
    shown.join(" or ")
}

/// A check that passes if nothing was found wrong.
fn faultless(name: &str, expected: impl Into<String>, faults: &[String]) -> Check {
    let actual = if faults.is_empty() { "as expected".to_owned() } else { faults.join(", ") };
    Check::that(name, faults.is_empty(), expected, actual)
}

fn text_or<T: Display>(value: Option<T>, otherwise: &str) -> String {
    value.map_or_else(|| otherwise.to_owned(), |value| value.to_string())
}

/// A check that cannot run until the `chain` check passes.
fn awaiting_chain(name: &str, expected: &str) -> Check {
    Check::new(name, Outcome::Undecided, expected, "unknown without a certificate chain")
        .or_advise("Settle the chain check first.")
}
