//! Cookies that the workload holds only as surrogates: those that a listed site sets, and the owner's secrets.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use http::HeaderMap;
use http::header::{COOKIE, SET_COOKIE};
use percent_encoding::percent_decode;
use sealroom_rules::Destination;
use zeroize::Zeroizing;

use crate::consent::Inserted;
use crate::credentials::{encodings_of, sensitive};
use crate::masking::Needle;
use crate::messages::{MAX_HEADER_BYTES, Refusal};
use crate::{Origin, Policy, escapes, lock};

/// A shorter value, such as `deleted`, is no credential, and masking it would damage pages.
const MIN_BYTES: usize = 8;
/// Twice what RFC 6265, section 6.1, asks a browser to keep.
const MAX_BYTES: usize = 8 << 10;
const MAX_KEPT: usize = 512;
/// Some sites set a new value in every response.
const MAX_VALUES_OF_ONE_NAME: usize = 16;

/// The real values of the cookies that sites have set, the least recently used first.
#[derive(Default)]
pub(crate) struct Jar(Mutex<VecDeque<Cookie>>);

struct Cookie {
    site: Destination,
    /// Its `Domain`, if that covers `site`.
    domain: Option<String>,
    /// The command manifest under which it was set.
    manifest: Option<String>,
    name: Vec<u8>,
    value: Zeroizing<Vec<u8>>,
    surrogate: String,
    needles: Vec<Needle>,
    /// It may be a login that one of these earned, so it ends with any of them.
    secrets: Revisions,
    /// Rises in the order of creation.
    number: u64,
}

/// Secrets, each by its surrogate and its revision.
pub(crate) type Revisions = BTreeSet<(String, u64)>;

/// The request that a response answers.
pub(crate) struct Exchange<'a> {
    pub(crate) site: &'a Destination,
    pub(crate) origin: &'a Origin,
    /// Its target, headers and body, as the workload wrote them.
    pub(crate) written: &'a [&'a [u8]],
}

impl Cookie {
    fn is_for(&self, destination: &Destination) -> bool {
        self.site == *destination || self.domain.as_ref().is_some_and(|it| covers(it, destination))
    }

    fn is_current(&self, policy: &Policy) -> bool {
        self.secrets.iter().all(|(text, revision)| {
            policy.surrogates.values().any(|it| it.text == *text && it.revision == *revision)
        })
    }
}

fn covers(domain: &str, destination: &Destination) -> bool {
    let below = destination.host.as_str().strip_suffix(domain);
    destination.host.address().is_none()
        && below.is_some_and(|it| it.is_empty() || it.ends_with('.'))
}

/// The name and the value of a trimmed `pair`, as browsers read them.
fn split(pair: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memchr(b'=', pair) {
        Some(at) => (pair[..at].trim_ascii(), pair[at + 1..].trim_ascii()),
        None => (b"", pair),
    }
}

fn pairs(header: &[u8]) -> impl Iterator<Item = &[u8]> {
    header.split(|byte| *byte == b';').map(<[u8]>::trim_ascii)
}

fn sent(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    headers.get_all(COOKIE).iter().flat_map(|it| pairs(it.as_bytes())).filter(|it| !it.is_empty())
}

/// Whether a request has the cookie `name`, with exactly `value`.
pub(crate) fn has(headers: &HeaderMap, name: &[u8], value: &[u8]) -> bool {
    sent(headers).any(|pair| split(pair) == (name, value))
}

/// Replaces the cookie `name` whose value is `surrogate`. It goes first and only once, so that the workload's own cookies
/// cannot pad the header until a server echoes a part of it. Other headers still can, where a server echoes them all.
pub(crate) fn swap(
    headers: &mut HeaderMap,
    name: &[u8],
    surrogate: &[u8],
    real: &[u8],
) -> Result<(), Refusal> {
    if real.contains(&b';') {
        return Err(Refusal::denied("the credential is not a valid cookie value"));
    }
    let mut parts = if name.is_empty() { vec![real] } else { vec![name, b"=", real] };
    let others = sent(headers).filter(|pair| split(pair) != (name, surrogate));
    parts.extend(others.flat_map(|pair| [b"; ", pair]));
    let header = sensitive(&parts)?;
    headers.insert(COOKIE, header);
    Ok(())
}

/// A page repeats a token against request forgery in a form or a header, and alone it opens no session.
fn is_readable(policy: &Policy, name: &[u8], value: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    if policy.surrogates.values().any(|it| it.brokering.cookies.contains(&*name)) {
        return value.is_empty();
    }
    let lower = name.to_ascii_lowercase();
    value.len() < MIN_BYTES
        || ["csrf", "xsrf"].iter().any(|it| lower.contains(it))
        || policy.rules.cookies.readable.contains(&*name)
}

/// A page shows the value without the quotes and the escapes that it has in a header. What the workload has
/// `written` is no secret from it, and as a needle would let it test guesses at the text of a response.
fn needles_of(value: &[u8], written: &[&[u8]]) -> Vec<Needle> {
    let is_written =
        |form: &[u8]| written.iter().any(|text| escapes::find_all(text, form).next().is_some());
    let bare = value.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(value);
    let decoded = Zeroizing::new(Vec::from_iter(percent_decode(bare)));
    if is_written(bare) || is_written(&decoded) {
        return Vec::new();
    }
    let mut forms = encodings_of(bare);
    forms.push(decoded);
    forms.retain(|form| form.len() >= MIN_BYTES && !is_written(form));
    forms.into_iter().map(Arc::new).collect()
}

fn is_equal(one: &[u8], other: &[u8]) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(one, other).is_ok()
}

/// The surrogate of the secret that a site sets again, as a sliding session does. Its uses stay in the audit log.
fn secret_set_again(
    policy: &Policy,
    inserted: &Inserted,
    name: &[u8],
    value: &[u8],
) -> Option<String> {
    let is_in_cookie = |text: &str| {
        (policy.surrogates.values().filter(|it| it.text == text))
            .any(|it| it.brokering.cookies.iter().any(|cookie| cookie.as_bytes() == name))
    };
    let found = (inserted.secrets.iter())
        .find(|(text, real)| is_in_cookie(text) && is_equal(real.expose().trim_ascii(), value));
    found.map(|(text, _)| text.clone())
}

impl Jar {
    /// Keeps the cookies that a response sets, leaves surrogates in their place, and adds their needles to `inserted`.
    pub(crate) fn take(
        &self,
        policy: &Policy,
        &Exchange { site, origin, written }: &Exchange<'_>,
        inserted: &mut Inserted,
        headers: &mut HeaderMap,
    ) -> Result<(), Refusal> {
        let own = policy.surrogates.values().filter(|it| it.brokering.destinations.contains(site));
        let mut secrets = inserted.behind_cookies.clone();
        secrets.extend(own.map(|it| (it.text.clone(), it.revision)));
        let lines: Vec<_> = headers.get_all(SET_COOKIE).iter().cloned().collect();
        headers.remove(SET_COOKIE);
        for line in lines.into_iter().filter(|line| line.len() <= MAX_BYTES) {
            let text = line.as_bytes();
            let (pair, attributes) =
                text.split_at(memchr::memchr(b';', text).unwrap_or(text.len()));
            let pair = pair.trim_ascii();
            let (name, value) = split(pair);
            if is_readable(policy, name, value) {
                headers.append(SET_COOKIE, line);
                continue;
            }
            let domain = (pairs(attributes).map(split))
                .filter(|(key, _)| key.eq_ignore_ascii_case(b"domain"))
                .last()
                .map(|(_, it)| {
                    String::from_utf8_lossy(it).trim_start_matches('.').to_ascii_lowercase()
                })
                .filter(|it| it.contains('.') && covers(it, site));
            let surrogate = match secret_set_again(policy, inserted, name, value) {
                Some(surrogate) => surrogate,
                None => {
                    let (surrogate, needles) = self.keep(Cookie {
                        site: site.clone(),
                        domain,
                        manifest: origin.manifest.clone(),
                        name: name.to_vec(),
                        value: value.to_vec().into(),
                        surrogate: sealroom_ipc::new_surrogate().map_err(Refusal::busy)?,
                        needles: needles_of(value, written),
                        secrets: secrets.clone(),
                        number: 0,
                    });
                    inserted.cookies.extend(needles);
                    surrogate
                }
            };
            let start = &pair[..pair.len() - value.len()];
            headers.append(SET_COOKIE, sensitive(&[start, surrogate.as_bytes(), attributes])?);
        }
        Ok(())
    }

    /// Returns its surrogate and its needles. A value that is set again keeps those that it has.
    fn keep(&self, mut cookie: Cookie) -> (String, Vec<Needle>) {
        let mut kept = lock(&self.0);
        cookie.number = kept.iter().map(|it| it.number + 1).max().unwrap_or(0);
        let is_namesake = |it: &Cookie| it.site == cookie.site && it.name == cookie.name;
        let same = kept.iter().position(|it| {
            is_namesake(it) && it.manifest == cookie.manifest && is_equal(&it.value, &cookie.value)
        });
        if let Some(same) = same.and_then(|at| kept.remove(at)) {
            cookie = Cookie { domain: cookie.domain, secrets: cookie.secrets, ..same };
        } else if kept.iter().filter(|it| is_namesake(it)).count() >= MAX_VALUES_OF_ONE_NAME {
            let oldest = kept.iter().position(is_namesake);
            oldest.and_then(|at| kept.remove(at));
        } else if kept.len() >= MAX_KEPT {
            kept.pop_front();
        }
        let handed = (cookie.surrogate.clone(), cookie.needles.clone());
        kept.push_back(cookie);
        handed
    }

    /// Puts the real values in a request to `site`, notes them in `inserted`, and returns whether there were any. A
    /// command under a manifest gets only those that were set under that manifest.
    pub(crate) fn swap(
        &self,
        policy: &Policy,
        site: &Destination,
        origin: &Origin,
        inserted: &mut Inserted,
        headers: &mut HeaderMap,
    ) -> Result<bool, Refusal> {
        let mut kept = lock(&self.0);
        let (mut used, unused): (Vec<_>, _) = kept.drain(..).partition(|it| {
            it.is_for(site)
                && (origin.manifest.is_none() || origin.manifest == it.manifest)
                && has(headers, &it.name, it.surrogate.as_bytes())
                && it.is_current(policy)
        });
        // Each moves to the front, so the oldest ends up first, and a cookie that is planted later cannot pad it.
        used.sort_by_key(|it| it.number);
        let swapped =
            if used.iter().map(|it| it.value.len()).sum::<usize>() > MAX_HEADER_BYTES as usize {
                Err(Refusal::denied(format_args!(
                    "the cookies of a request have at most {MAX_HEADER_BYTES} bytes"
                )))
            } else {
                used.iter().rev().try_for_each(|it| {
                    inserted.cookies.extend_from_slice(&it.needles);
                    inserted.behind_cookies.extend(it.secrets.iter().cloned());
                    swap(headers, &it.name, it.surrogate.as_bytes(), &it.value)
                })
            };
        let is_used = !used.is_empty();
        kept.extend(unused.into_iter().chain(used));
        swapped.map(|()| is_used)
    }

    /// What to mask in the responses of `site`.
    pub(crate) fn needles(&self, site: &Destination) -> Vec<Needle> {
        lock(&self.0)
            .iter()
            .filter(|it| it.is_for(site))
            .flat_map(|it| it.needles.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The `name=value` that the workload gets for `line`.
    fn set(jar: &Jar, site: &str, origin: &Origin, line: &str) -> String {
        let mut headers = HeaderMap::from_iter([(SET_COOKIE, line.parse().unwrap())]);
        let exchange = Exchange { site: &site.parse().unwrap(), origin, written: &[] };
        jar.take(&Policy::default(), &exchange, &mut Inserted::default(), &mut headers).unwrap();
        headers[SET_COOKIE].to_str().unwrap().split(';').next().unwrap().to_owned()
    }

    fn send(jar: &Jar, site: &str, origin: &Origin, line: &str) -> String {
        let mut headers = HeaderMap::from_iter([(COOKIE, line.parse().unwrap())]);
        let (policy, site) = (Policy::default(), site.parse().unwrap());
        if let Err(refusal) =
            jar.swap(&policy, &site, origin, &mut Inserted::default(), &mut headers)
        {
            return refusal.as_line();
        }
        headers[COOKIE].to_str().unwrap().to_owned()
    }

    #[test]
    fn a_cookie_goes_only_to_its_site_or_its_domain() {
        let (jar, origin) = (Jar::default(), Origin::default());
        let sites = ["in.a.test", "in.a.test:8443", "app.a.test", "xa.test", "b.test"];
        for (attribute, count) in
            [("", 1), ("Domain=.A.test", 3), ("domain=b.test", 1), ("Domain=test", 1)]
        {
            let pair = set(&jar, sites[0], &origin, &format!("id=real-value; {attribute}"));
            let reached =
                sites.iter().filter(|it| send(&jar, it, &origin, &pair) == "id=real-value");
            assert_eq!(Vec::from_iter(reached.copied()), sites[..count], "{attribute}");
        }
    }

    #[test]
    fn a_command_under_a_manifest_uses_no_other_login() {
        let jar = Jar::default();
        let origins = [None, Some("m")].map(|it| Origin { manifest: it.map(str::to_owned) });
        for (setter, expected) in origins.iter().zip([[true, false], [true, true]]) {
            let pair = set(&jar, "a.test", setter, "id=real-value");
            let is_swapped = |it| send(&jar, "a.test", it, &pair) == "id=real-value";
            assert_eq!(origins.each_ref().map(is_swapped), expected);
        }
    }

    #[test]
    fn a_cookie_that_changes_in_every_response_pushes_out_no_other() {
        let (jar, origin) = (Jar::default(), Origin::default());
        let pair = set(&jar, "a.test", &origin, "id=real-value");
        for number in 0..=MAX_KEPT {
            set(&jar, "a.test", &origin, &format!("balancer={number:08}"));
        }
        assert_eq!(lock(&jar.0).len(), MAX_VALUES_OF_ONE_NAME + 1);
        assert_eq!(send(&jar, "a.test", &origin, &pair), "id=real-value");
        for number in 0..MAX_KEPT {
            set(&jar, "a.test", &origin, &format!("name{number}=some-value"));
        }
        assert_eq!(lock(&jar.0).len(), MAX_KEPT);
    }

    #[test]
    fn the_oldest_cookie_goes_first_and_all_have_a_limit() {
        let (jar, origin) = (Jar::default(), Origin::default());
        let [old, new] =
            ["old=real-value", "new=some-padding"].map(|it| set(&jar, "a.test", &origin, it));
        for line in [format!("{old}; {new}"), format!("{new}; {old}")] {
            assert_eq!(send(&jar, "a.test", &origin, &line), "old=real-value; new=some-padding");
            send(&jar, "a.test", &origin, &old);
        }
        let large =
            (0..9).map(|it| set(&jar, "a.test", &origin, &format!("n{it}={}", "x".repeat(8000))));
        let answer = send(&jar, "a.test", &origin, &Vec::from_iter(large).join("; "));
        assert!(answer.contains("at most 65536 bytes"));
    }

    proptest! {
        #[test]
        fn any_value_is_hidden_and_comes_back_whole(
            start in "( ?[a-b]{1,3} ?= ?)|( ?)", value in "\"?[A-Z%/+]{8,20}\"?", rest in "(;[ a-z=.]{0,12}){0,3}",
        ) {
            let (jar, origin) = (Jar::default(), Origin::default());
            let pair = set(&jar, "a.test", &origin, &format!("{start}{value}{rest}"));
            prop_assert!(!pair.contains(&value));
            let sent = send(&jar, "a.test", &origin, &format!("x=1; {pair}; {pair}"));
            prop_assert_eq!(sent, format!("{}{value}; x=1", start.replace(' ', "")));
        }
    }
}
