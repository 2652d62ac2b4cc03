//! Making the workload's programs trust the sandbox's CA, under which the proxy intercepts their TLS.

use std::fs;
use std::io;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_guest_contract::{CHROMIUM_POLICY, TRUST_BUNDLE as BUNDLE, public_roots};
use sealroom_rules::{Protocol, Rules};

pub(crate) const FOLDER: &str = "/run/trust";
const JAVA_STORE: &str = "/run/trust/java.jks";

/// The image's bundles are links to ours. These cover programs that are installed later, or carry their own roots.
pub(super) const VARIABLES: [(&str, &str); 12] = [
    ("SSL_CERT_FILE", BUNDLE),
    ("REQUESTS_CA_BUNDLE", BUNDLE),
    ("CURL_CA_BUNDLE", BUNDLE),
    ("PIP_CERT", BUNDLE),
    ("GIT_SSL_CAINFO", BUNDLE),
    ("CARGO_HTTP_CAINFO", BUNDLE),
    ("DENO_CERT", BUNDLE),
    ("HTTPLIB2_CA_CERTS", BUNDLE),
    ("AWS_CA_BUNDLE", BUNDLE),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", BUNDLE),
    ("NODE_EXTRA_CA_CERTS", BUNDLE),
    (
        "JAVA_TOOL_OPTIONS",
        "-Djavax.net.ssl.trustStore=/run/trust/java.jks -Djavax.net.ssl.trustStoreType=JKS",
    ),
];

/// Writes the CA bundles. A program that uses a TCP tunnel verifies the upstream itself, so if there
/// is any egress rule, the bundles have the public and the owner's roots besides the sandbox's CA.
pub(super) fn publish(sandbox_ca: &[u8], rules: &Rules) -> io::Result<()> {
    let public = if rules.egress.rules().is_empty() {
        Vec::new()
    } else {
        pem::parse_many(public_roots()).unwrap_or_default()
    };
    // A bundle cannot limit a CA to some hosts, so a CA that the rules limit (`tied_ca`) is included only if a
    // tunnel needs it.
    let tunnels = || rules.egress.rules().iter().filter(|rule| rule.protocol == Protocol::Tcp);
    let tied = rules.tied_ca.iter().filter(|it| {
        tunnels().any(|rule| {
            rule.host == it.host || rule.host.exact().is_some_and(|host| it.host.matches(host))
        })
    });
    let roots: Vec<_> = [sandbox_ca]
        .into_iter()
        .chain(rules.upstream_ca.iter().chain(tied.map(|it| &it.certificate)).map(|it| &it.0[..]))
        .chain(public.iter().map(pem::Pem::contents))
        .collect();
    let blocks: Vec<_> = roots.iter().map(|der| pem::Pem::new("CERTIFICATE", *der)).collect();
    let lines = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    fs::create_dir_all(FOLDER)?;
    replace(BUNDLE, pem::encode_many_config(&blocks, lines).as_bytes())?;
    // Chromium reads no bundle, and has its own public roots.
    let private = roots[..roots.len() - public.len()].iter().map(|der| BASE64_STANDARD.encode(der));
    let policy = serde_json::json!({ "CACertificates": private.collect::<Vec<_>>() });
    replace(CHROMIUM_POLICY, policy.to_string().as_bytes())?;
    replace(JAVA_STORE, &java_store(&roots).map_err(io::Error::other)?)
}

/// Running programs see the old content or the new, never a part.
fn replace(path: &str, content: &[u8]) -> io::Result<()> {
    let next = format!("{path}.new");
    fs::write(&next, content).and_then(|()| fs::rename(next, path))
}

/// Version 2 of the JKS format, with trusted certificates alone and Java's usual password.
fn java_store(roots: &[&[u8]]) -> Result<Vec<u8>, std::num::TryFromIntError> {
    const TRUSTED_CERTIFICATE: u32 = 2;
    let mut store = [0xfeed_feed, 2, roots.len().try_into()?].map(u32::to_be_bytes).concat();
    let text = |text: &str| {
        u16::try_from(text.len()).map(|length| [&length.to_be_bytes(), text.as_bytes()].concat())
    };
    for (index, der) in roots.iter().enumerate() {
        let alias = text(&format!("root{index}"))?;
        let date = [0; 8];
        store.extend(
            [
                &TRUSTED_CERTIFICATE.to_be_bytes()[..],
                &alias,
                &date,
                &text("X.509")?,
                &u32::try_from(der.len())?.to_be_bytes(),
                der,
            ]
            .concat(),
        );
    }
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    store.extend(
        digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, &b"Mighty Aphrodite"[..], &store].concat())
            .as_ref(),
    );
    Ok(store)
}
