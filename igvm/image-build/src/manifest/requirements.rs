//! Python requirements, from a manifest or a `requirements.txt`.

use std::path::Path;

use sealroom_util::file::{self, FileError};
use sealroom_util::text::{self, TextError};
use serde::{Deserialize, Serialize};

/// A name with extras, versions, markers and hashes. pip cannot take it for an option, a path or
/// an address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Requirement(String);

impl Requirement {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Requirement {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let words: Vec<_> = text.split_ascii_whitespace().collect();
        let plain = |word: &&str| match word.strip_prefix("--hash=sha256:") {
            Some(digest) => digest.chars().all(|c| c.is_ascii_hexdigit()),
            None => {
                !word.starts_with('-')
                    && word
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "._-[],<>=!~*+;'\"()".contains(c))
            }
        };
        if text.trim().starts_with(|c: char| c.is_ascii_alphanumeric()) && words.iter().all(plain) {
            return Ok(Self(words.join(" ")));
        }
        Err(format!(
            "expected a requirement like pandas>=2, with no option, path or address, found {text:.80?}"
        ))
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<Requirement>, FileError> {
    parse(&file::read(path, file::MAX_TOML_BYTES)?).map_err(|cause| FileError::new(path, cause))
}

fn parse(bytes: &[u8]) -> Result<Vec<Requirement>, TextError> {
    let text = text::decode(bytes)?;
    let mut requirements = Vec::new();
    let mut pending = String::new();
    // The empty line at the end completes a last line that ends in a backslash.
    for (line, content) in (1..).zip(text.lines().chain([""])) {
        let content = content.split('#').next().unwrap_or_default().trim();
        if let Some(start) = content.strip_suffix('\\') {
            pending.extend([start, " "]);
            continue;
        }
        let whole = std::mem::take(&mut pending) + content;
        if !whole.trim().is_empty() {
            requirements
                .push(whole.try_into().map_err(|message| TextError::Toml { line, message })?);
        }
    }
    Ok(requirements)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_reads_as_people_and_pip_compile_save_it() {
        let saved = "\u{feff}# tools\r\nA[b] >= 1 ; os_name == 'posix' # why\r\n\r\nc==2 \\\r\n  --hash=sha256:0f \\";
        let read = parse(saved.as_bytes()).unwrap();
        let read: Vec<_> = read.iter().map(Requirement::as_str).collect();
        assert_eq!(read, ["A[b] >= 1 ; os_name == 'posix'", "c==2 --hash=sha256:0f"]);
    }

    #[test]
    fn options_paths_and_addresses_get_their_line() {
        for line in
            ["-r other", "-e .", "./a", "a @ https://b", "a --no-binary a", "a/b.whl", "${A}"]
        {
            let error = parse(format!("six\n{line}").as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("line 2: expected a requirement"), "{error}");
        }
    }

    proptest! {
        #[test]
        fn an_accepted_requirement_is_one_line_that_reads_back(text in "[a=\\\\# \n-]{0,12}") {
            for requirement in parse(text.as_bytes()).unwrap_or_default() {
                prop_assert!(!requirement.0.contains(" -"));
                prop_assert_eq!(parse(requirement.0.as_bytes()).unwrap(), [requirement]);
            }
        }
    }
}
