//! Files that look like secrets. The host reads the whole image.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const NAMES: [&str; 6] = [".env", ".envrc", ".git-credentials", ".netrc", ".pgpass", ".pypirc"];
const TEMPLATES: [&str; 4] = ["dist", "example", "sample", "template"];
const KEY_STORES: [&str; 3] = ["p12", "pfx", "ppk"];
/// A key's file is small, and a program that names the label is not one.
const SEARCHED_BYTES: u64 = 64 << 10;

/// What the regular file at `path` seems to be, if it seems to be a secret.
pub(crate) fn kind_of(path: &Path) -> io::Result<Option<&'static str>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_settings =
        extension == "env" || name.starts_with(".env.") && !TEMPLATES.contains(&extension);
    if NAMES.contains(&&*name) || is_settings || path.ends_with(".aws/credentials") {
        return Ok(Some("a file of credentials"));
    }
    let mut start = Vec::new();
    File::open(path)?.take(SEARCHED_BYTES).read_to_end(&mut start)?;
    Ok((KEY_STORES.contains(&extension) || holds_key(&String::from_utf8_lossy(&start)))
        .then_some("a private key"))
}

/// A PEM label with base 64 or a header after it, in a file of its own or in a string of JSON.
fn holds_key(text: &str) -> bool {
    ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"]
        .iter()
        .flat_map(|label| text.split(label).skip(1))
        .any(|after| {
            let body = after.trim_start_matches("\\r").trim_start_matches("\\n").trim_start();
            let digits = body
                .bytes()
                .take_while(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte));
            digits.count() >= 40 || body.starts_with("Proc-Type:")
        })
}
