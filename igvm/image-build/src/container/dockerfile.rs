//! Pins the images that a Dockerfile names. All else in it is the builder's business.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use parse_dockerfile::{Flag, Instruction};
use sealroom_util::file::{self, FileError};
use sealroom_util::text;

use super::Reference;
use crate::error::{BuildError, WithPath, invalid};

const MAX_BYTES: u64 = 1 << 20;
/// Each `ARG` could otherwise double the length of the one before.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// The arguments that builders define themselves.
const PLATFORM: [(&str, &str); 6] = [
    ("BUILDARCH", "amd64"),
    ("BUILDOS", "linux"),
    ("BUILDPLATFORM", "linux/amd64"),
    ("TARGETARCH", "amd64"),
    ("TARGETOS", "linux"),
    ("TARGETPLATFORM", "linux/amd64"),
];

type Arguments = BTreeMap<String, String>;

/// A Dockerfile that names each image of a registry by its digest.
pub(super) struct Dockerfile {
    pub(super) text: String,
    pub(super) images: Vec<Reference>,
}

/// Where the text names an image or a stage, with what must stay before and after the name.
struct Mention {
    span: Range<usize>,
    around: [String; 2],
    source: Source,
}

enum Source {
    Registry(Reference),
    /// A stage, or an image of the builder's own, that a variable names. It is written out, since the builder might
    /// expand the variable to an image that is not pinned.
    Local(String),
}

impl Dockerfile {
    pub(super) fn read(
        path: &Path,
        build_args: &Arguments,
        mut pin: impl FnMut(&Reference) -> Result<Reference, BuildError>,
    ) -> Result<Self, BuildError> {
        let bytes = file::read(path, MAX_BYTES)?;
        let mut text = text::decode(&bytes).map_err(|cause| FileError::new(path, cause))?;
        let mut images = Vec::new();
        let mentions = mentions(&text, build_args).with_path(path)?;
        for Mention { span, around: [before, after], source } in mentions.into_iter().rev() {
            let name = match source {
                Source::Local(name) => name,
                Source::Registry(image) => {
                    let image = pin(&image)?;
                    images.push(image.clone());
                    image.to_string()
                }
            };
            text.replace_range(span, &format!("{before}{name}{after}"));
        }
        Ok(Self { text, images })
    }
}

/// Whether a file that begins with `start` is a Dockerfile, whatever its name.
pub(crate) fn looks_like_dockerfile(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    let word = first.and_then(|line| line.split_whitespace().next()).unwrap_or_default();
    ["FROM", "ARG"].iter().any(|it| word.eq_ignore_ascii_case(it))
}

/// In the order of the text.
fn mentions(text: &str, build_args: &Arguments) -> io::Result<Vec<Mention>> {
    let parsed = parse_dockerfile::parse(text).map_err(|error| invalid(error.to_string()))?;
    let mut arguments: Arguments = PLATFORM.map(|(name, value)| (name.into(), value.into())).into();
    for it in parsed.global_args() {
        define(&mut arguments, &it.arguments.value, build_args);
    }

    let stages: Vec<_> = parsed.stages().collect();
    let names: Vec<_> =
        stages.iter().map(|it| it.from.as_.as_ref().map(|it| &it.1.value)).collect();
    let mut found = Vec::new();
    let mut note = |span: Range<usize>,
                    [before, written, after]: [&str; 3],
                    stages_seen: usize,
                    arguments: &Arguments| {
        let line = || text[..span.start].matches('\n').count() + 1;
        let at_line = |cause: String| invalid(format!("line {}: {cause}", line()));
        let name = expand(written, arguments).map_err(at_line)?;
        let is_stage =
            names[..stages_seen].iter().flatten().any(|it| it.eq_ignore_ascii_case(&name));
        let is_image = !is_stage && name != "scratch" && name.parse::<usize>().is_err();
        let image = is_image.then(|| name.parse::<Reference>()).transpose().map_err(at_line)?;
        let source = match image.filter(|it| !it.is_builders_own()) {
            Some(image) => Some(Source::Registry(image)),
            None => written.contains('$').then_some(Source::Local(name)),
        };
        found.extend(source.map(|source| Mention {
            span,
            around: [before.into(), after.into()],
            source,
        }));
        io::Result::Ok(())
    };
    for (index, stage) in stages.iter().enumerate() {
        let image = &stage.from.image;
        note(image.span.clone(), ["", &image.value, ""], index, &arguments)?;
        let mut arguments = arguments.clone();
        for instruction in stage.instructions {
            match instruction {
                Instruction::Arg(it) => define(&mut arguments, &it.arguments.value, build_args),
                Instruction::Env(it) => {
                    define(&mut arguments, &it.arguments.value, &Arguments::new())
                }
                _ => {}
            }
            for flag in flags(instruction) {
                if let Some((value, parts)) = flag.value.as_ref().zip(source_in(flag)) {
                    note(value.span.clone(), parts, stages.len(), &arguments)?;
                }
            }
        }
    }
    Ok(found)
}

/// Follows the `NAME[=DEFAULT]` words of an `ARG` or an `ENV`.
fn define(arguments: &mut Arguments, words: &str, given: &Arguments) {
    for word in words.split_whitespace() {
        let (name, default) = word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
        // A default that cannot be worked out matters only if the name of an image uses it.
        let default = default.map(|it| expand(it, arguments).unwrap_or_else(|_| it.to_owned()));
        if let Some(value) = given.get(name).cloned().or(default) {
            arguments.insert(name.to_owned(), value);
        }
    }
}

fn flags<'a, 'b>(instruction: &'a Instruction<'b>) -> &'a [Flag<'b>] {
    match instruction {
        Instruction::Copy(copy) => &copy.options,
        Instruction::Run(run) => &run.options,
        _ => &[],
    }
}

/// The `NAME` of `--from=NAME` or `--mount=...,from=NAME,...`, with the rest of the value around it.
fn source_in<'a>(flag: &'a Flag<'_>) -> Option<[&'a str; 3]> {
    const KEY: &str = "from=";
    let value = &*flag.value.as_ref()?.value;
    let start = match &*flag.name.value {
        "from" => 0,
        "mount" => format!(",{value}").find(&format!(",{KEY}"))? + KEY.len(),
        _ => return None,
    };
    let (before, rest) = value.split_at(start);
    let (name, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
    Some([before, name, after])
}

/// Drops quotes, and replaces `$NAME`, `${NAME}`, `${NAME:-WORD}` and `${NAME:+WORD}`.
fn expand(word: &str, arguments: &Arguments) -> Result<String, String> {
    let unsupported = || format!("cannot work out which image {word:.200?} names");
    let name_length = |text: &str| {
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
    };
    let value = |name: &str| arguments.get(name).map_or("", String::as_str);
    let word = word.replace(['"', '\''], "");
    let mut pieces = word.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (replacement, rest) = match piece.strip_prefix('{') {
            Some(braced) => {
                let (inner, rest) = braced.split_once('}').ok_or_else(unsupported)?;
                let (name, operation) = inner.split_at(name_length(inner));
                let replacement = match (operation.split_at_checked(2), value(name)) {
                    (_, value) if operation.is_empty() => value,
                    (Some((":-", word)), "") => word,
                    (Some((":-", _)), value) | (Some((":+", _)), value @ "") => value,
                    (Some((":+", word)), _) => word,
                    _ => return Err(unsupported()),
                };
                (replacement, rest)
            }
            None => {
                let (name, rest) = piece.split_at(name_length(piece));
                (value(name), rest)
            }
        };
        expanded.extend([replacement, rest]);
        if expanded.len() > MAX_VALUE_BYTES {
            return Err(unsupported());
        }
    }
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sealroom_util::Sha256Digest;

    use super::*;

    const SAMPLE: &str = "\
# syntax=docker/dockerfile:1
ARG VERSION=20 KIND
ARG BASE=\"node:${VERSION}-${KIND:-slim}\"
from --platform=$BUILDPLATFORM \\
  $BASE as node
RUN <<END
from here import there
END
FROM python AS python
COPY --from=Node /a /a
COPY --chown=1 --from=ghcr.io/astral-sh/uv:$TARGETARCH /uv /bin/
RUN --mount=type=bind,from=busybox,target=/b --mount=from=0,target=/c true
FROM localhost/own
FROM python
FROM scratch
";

    fn pinned(text: &str) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let build_args = [("VERSION".to_owned(), "22".to_owned())].into();
        let pin = |image: &Reference| Ok(image.at(Sha256Digest::of(image.to_string().as_bytes())));
        Dockerfile::read(file.path(), &build_args, pin)
            .map(|it| it.text)
            .map_err(|it| it.to_string())
    }

    #[test]
    fn each_image_is_pinned_and_stages_and_scripts_are_left_alone() {
        let at = |name: &str, tag| {
            format!("{name}@sha256:{}", Sha256Digest::of(format!("{name}:{tag}").as_bytes()))
        };
        let expected = SAMPLE
            .replace("$BASE", &at("docker.io/library/node", "22-slim"))
            .replace("python AS", &(at("docker.io/library/python", "latest") + " AS"))
            .replace("ghcr.io/astral-sh/uv:$TARGETARCH", &at("ghcr.io/astral-sh/uv", "amd64"))
            .replace("busybox", &at("docker.io/library/busybox", "latest"));
        let untidy = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
        for text in [SAMPLE, &untidy] {
            assert_eq!(pinned(text).unwrap(), expected);
            assert!(looks_like_dockerfile(text.as_bytes()));
        }
        assert!(!looks_like_dockerfile(b"# FROM\nversion = 1"));
    }

    #[test]
    fn a_stages_own_variables_count_and_none_is_left_to_the_builder() {
        let text = "ARG X=base\nFROM scratch AS base\nFROM $X\nARG X=node\nCOPY --from=$X a a\n\
            ENV X=python\nCOPY --from=$X b b\nFROM scratch\nCOPY --from=$X c c\n";
        let text = pinned(text).unwrap();
        for part in ["FROM base\n", "/node@sha256:", "/python@sha256:", "--from=base c c"] {
            assert!(text.contains(part), "{part} in {text}");
        }
    }

    #[test]
    fn an_image_that_cannot_be_pinned_is_refused() {
        let doubling = format!("ARG A=a\n{}FROM $A", "ARG A=$A$A\n".repeat(64));
        for (text, complaint) in [
            ("\nFROM ${A%b}", "line 2: cannot work out which image"),
            ("FROM $UNSET", "line 1: expected an image reference"),
            ("RUN true", "FROM"),
            (&doubling, "line 66: "),
        ] {
            let error = pinned(text).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }

    proptest! {
        #[test]
        fn damage_never_panics(at in 0..SAMPLE.len(), damage in "[ -~\né]{0,4}") {
            let text = format!("{}{damage}{}", &SAMPLE[..at], &SAMPLE[at + 1..]);
            let found = mentions(&text, &Arguments::new()).unwrap_or_default();
            prop_assert!(found.is_sorted_by(|a, b| a.span.end <= b.span.start));
            prop_assert!(found.iter().all(|it| text.get(it.span.clone()).is_some()));
        }
    }
}
