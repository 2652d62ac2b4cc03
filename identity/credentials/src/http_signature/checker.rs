//! Checks the HTTP message signatures that sandboxes make, and accepts each once.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealroom_util::{Sha256Digest, Timestamp};

use super::{HttpRequest, LIFETIME, SignatureHeaders, base, parameters};
use crate::refusal::signed;
use crate::{Cause, Multikey, Refusal};

const CLOCK_SKEW: Duration = Duration::from_secs(60);
const MAX_REMEMBERED_PER_KEY: usize = 16 << 10;

/// A replay cache. Give it only the keys of authenticated peers, since it grows with their number.
#[derive(Debug, Default)]
pub struct Checker {
    seen: HashMap<Multikey, Seen>,
    swept_at: Option<Timestamp>,
}

#[derive(Debug, Default)]
struct Seen {
    nonces: BTreeSet<(Timestamp, Sha256Digest)>,
    /// The creation time of the last nonce that a full cache evicted. No signature that old is
    /// accepted.
    forgotten: Option<Timestamp>,
}

impl Checker {
    /// Checks that `headers` are those that the DID `did_wba`, whose key is `key`, made for `request`.
    pub fn check(
        &mut self,
        request: &HttpRequest,
        headers: &SignatureHeaders,
        (did_wba, key): (&str, &Multikey),
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let parameter = |name| headers.input.split(';').find_map(|part| part.strip_prefix(name));
        let created =
            parameter("created=").and_then(|it| Timestamp::from_unix(it.parse().ok()?).ok());
        let (created, nonce) = created.zip(parameter("nonce=")).ok_or_else(|| {
            Cause::Malformed.refusal("a signature with a time and a nonce", &headers.input)
        })?;

        let components = request.components()?;
        let parameters = parameters(&components, did_wba, created, nonce.trim_matches('"'));
        Cause::Header.unless_equal(&format!("sig1={parameters}"), &headers.input)?;
        let [expected, actual] = [request.content_digest(), headers.content_digest.clone()]
            .map(Option::unwrap_or_default);
        Cause::Header.unless_equal(&expected, &actual)?;
        let encoded = headers.signature.strip_prefix("sig1=:").and_then(|it| it.strip_suffix(':'));
        let signature = encoded.and_then(|it| STANDARD.decode(it).ok()).unwrap_or_default();
        signed(key.signed(&base(&components, &parameters), &signature))?;

        let from = created.minus(CLOCK_SKEW);
        let until = created.plus(LIFETIME);
        // After a sweep, a clock that steps back must not revive what was swept.
        let now = now.max(self.swept_at.unwrap_or(now));
        if !(from..until).contains(&now) {
            return Err(
                Cause::Validity.refusal(format_args!("a time from {from} until {until}"), now)
            );
        }
        self.sweep(now);
        self.seen.entry(*key).or_default().remember(created, nonce)
    }

    fn sweep(&mut self, now: Timestamp) {
        if self.swept_at.replace(now) != Some(now) {
            self.seen.retain(|_, seen| {
                while seen.nonces.first().is_some_and(|(created, _)| created.plus(LIFETIME) <= now)
                {
                    seen.nonces.pop_first();
                }
                !seen.nonces.is_empty()
            });
        }
    }
}

impl Seen {
    fn remember(&mut self, created: Timestamp, nonce: &str) -> Result<(), Refusal> {
        if Some(created) <= self.forgotten
            || !self.nonces.insert((created, Sha256Digest::of(nonce.as_bytes())))
        {
            return Err(Cause::Replay.refusal("a new signature", "one that may have been used"));
        }
        if self.nonces.len() > MAX_REMEMBERED_PER_KEY {
            self.forgotten = self.nonces.pop_first().map(|(created, _)| created);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_full_cache_forgets_stays_refused() {
        let mut seen = Seen::default();
        let second = |n| Timestamp::from_unix(n).unwrap();
        seen.remember(second(1), "first").unwrap();
        (0..MAX_REMEMBERED_PER_KEY).for_each(|n| seen.remember(second(2), &n.to_string()).unwrap());
        assert_eq!(seen.nonces.len(), MAX_REMEMBERED_PER_KEY);
        assert_eq!(seen.remember(second(1), "first").unwrap_err().cause, Cause::Replay);
        seen.remember(second(3), "next").unwrap();
    }
}
