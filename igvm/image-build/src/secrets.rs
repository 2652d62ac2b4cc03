//! Files that look like secrets. The host reads the whole image.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const NAMES: [&str; 4] = [".git-credentials", ".netrc", ".pgpass", ".pypirc"];
const TEMPLATES: [&str; 5] = ["dist", "example", "sample", "template", "tpl"];
const KEY_STORES: [&str; 3] = ["p12", "pfx", "ppk"];
/// Headers and quotes may stand between a PEM label and its base 64.
const SEARCHED_AFTER_LABEL_BYTES: usize = 300;
/// A key's file is small, and a program that names the label is not one.
const SEARCHED_BYTES: u64 = 64 << 10;

/// What the regular file at `path` seems to be, if it seems to be a secret.
pub(crate) fn kind_of(path: &Path) -> io::Result<Option<&'static str>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_settings = (extension == "env" || name.starts_with(".env"))
        && !name.split(['.', '-', '_']).any(|part| TEMPLATES.contains(&part));
    let mut start = Vec::new();
    File::open(path)?.take(SEARCHED_BYTES).read_to_end(&mut start)?;
    let text = String::from_utf8_lossy(&start);
    let is_credentials = NAMES.contains(&&*name)
        || is_settings
        || path.ends_with(".aws/credentials")
        || name == ".npmrc" && text.replace("_authToken=${", "").contains("_authToken=");
    Ok(if start.is_empty() {
        None
    } else if is_credentials {
        Some("a file of credentials")
    } else {
        (KEY_STORES.contains(&extension) || holds_key(&text)).then_some("a private key")
    })
}

/// A PEM label, or a kubeconfig's, with base 64 soon after it.
fn holds_key(text: &str) -> bool {
    let labels = ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "client-key-data:"];
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    labels.iter().flat_map(|label| text.split(label).skip(1)).any(|after| {
        // A certificate may follow a label that stands alone.
        let own = after.split("-----").next().unwrap_or_default().as_bytes();
        let near = own.get(..SEARCHED_AFTER_LABEL_BYTES).unwrap_or(own);
        near.split(|byte| !is_digit(byte)).any(|run| run.len() >= 60)
    })
}
