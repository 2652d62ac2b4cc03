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

/// Where the text names an image, with what must stay before and after the name.
struct Mention {
    span: Range<usize>,
    around: [String; 2],
    image: Reference,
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
        for Mention { span, around: [before, after], image } in mentions.into_iter().rev() {
            let image = pin(&image)?;
            text.replace_range(span, &format!("{before}{image}{after}"));
            images.push(image);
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
    for word in parsed.global_args().flat_map(|it| it.arguments.value.split_whitespace()) {
        let (name, default) = word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
        // A default that cannot be worked out matters only if the name of an image uses it.
        let default = default.map(|it| expand(it, &arguments).unwrap_or_else(|_| it.to_owned()));
        if let Some(value) = build_args.get(name).cloned().or(default) {
            arguments.insert(name.to_owned(), value);
        }
    }

    let stages: Vec<_> = parsed.stages().collect();
    let names: Vec<_> =
        stages.iter().map(|it| it.from.as_.as_ref().map(|it| &it.1.value)).collect();
    let mut found = Vec::new();
    let mut note = |span: Range<usize>, [before, name, after]: [&str; 3], stages_seen: usize| {
        let line = || text[..span.start].matches('\n').count() + 1;
        let at_line = |cause: String| invalid(format!("line {}: {cause}", line()));
        let name = expand(name, &arguments).map_err(at_line)?;
        let is_stage =
            names[..stages_seen].iter().flatten().any(|it| it.eq_ignore_ascii_case(&name));
        if !is_stage && name != "scratch" && name.parse::<usize>().is_err() {
            let image: Reference = name.parse().map_err(at_line)?;
            if !image.is_builders_own() {
                found.push(Mention { span, around: [before.into(), after.into()], image });
            }
        }
        io::Result::Ok(())
    };
    for (index, stage) in stages.iter().enumerate() {
        let image = &stage.from.image;
        note(image.span.clone(), ["", &image.value, ""], index)?;
        for flag in stage.instructions.iter().flat_map(flags) {
            if let Some((value, parts)) = flag.value.as_ref().zip(source_in(flag)) {
                note(value.span.clone(), parts, stages.len())?;
            }
        }
    }
    Ok(found)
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
