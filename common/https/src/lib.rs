//! The blocking HTTP client of the verifier and the CLI. It fetches trust bundles, DID documents and
//! status lists, calls the owner's webhook, and supplies the settings of the client for AMD's key service.
#![forbid(unsafe_code)]

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sealroom_util::file::{self, FileError};
use sealroom_util::{Printable, text};
use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy};

const MAX_BYTES: u64 = 256 << 10;
const MAX_ROOTS_BYTES: u64 = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(10);

/// A document could not be fetched.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot fetch {}: {}", Printable(.url), Printable(.cause))]
pub struct FetchError {
    url: String,
    cause: String,
}

/// The roots that this machine trusts for the web, in DER.
pub fn system_roots() -> Vec<Vec<u8>> {
    rustls_native_certs::load_native_certs().certs.iter().map(|der| der.to_vec()).collect()
}

/// The certificates of a PEM file of at most 1 MiB, in DER.
pub fn read_roots(path: &Path) -> Result<Vec<Vec<u8>>, FileError> {
    let bytes = file::read(path, MAX_ROOTS_BYTES)?;
    let text = text::decode(&bytes).map_err(|error| FileError::new(path, error))?;
    let roots =
        CertificateDer::pem_slice_iter(text.as_bytes()).map(|root| root.map(|der| der.to_vec()));
    roots
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|roots| !roots.is_empty())
        .ok_or_else(|| FileError::new(path, std::io::Error::other("expected certificates in PEM")))
}

/// TLS that trusts `roots` alone.
fn tls_config(roots: &[Vec<u8>]) -> TlsConfig {
    let roots = roots.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots)))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .build()
}

/// How a client reaches its server.
#[derive(Debug, Clone, Copy)]
pub enum Route {
    /// Without a proxy, as a server on loopback needs.
    Direct,
    /// Through the proxy that `HTTPS_PROXY` and related variables name, if any.
    SystemProxy,
}

/// The settings that all our HTTP clients share: trust only `roots`, follow no redirect, and return
/// an error status as an ordinary response. The caller adds its timeouts.
pub fn client_config(roots: &[Vec<u8>], route: Route) -> ConfigBuilder<AgentScope> {
    let proxy = match route {
        Route::Direct => None,
        Route::SystemProxy => Proxy::try_from_env(),
    };
    Agent::config_builder()
        .tls_config(tls_config(roots))
        .proxy(proxy)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("sealroom/", env!("CARGO_PKG_VERSION")))
}

/// One HTTPS GET of at most 256 KiB within 10 s. It follows no redirect.
pub fn fetch(url: &str, roots: &[Vec<u8>]) -> Result<Vec<u8>, FetchError> {
    exchange(url, roots, None)
}

/// Like [`fetch`], but posts `json`.
pub fn post(url: &str, roots: &[Vec<u8>], json: &str) -> Result<Vec<u8>, FetchError> {
    exchange(url, roots, Some(json))
}

fn exchange(url: &str, roots: &[Vec<u8>], json: Option<&str>) -> Result<Vec<u8>, FetchError> {
    let failed = |cause: String| FetchError { url: url.chars().take(512).collect(), cause };
    let uri: Uri = url.parse().map_err(|error| failed(format!("{error}")))?;
    let is_local = matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    let route = if is_local { Route::Direct } else { Route::SystemProxy };
    let config = client_config(roots, route).https_only(true).timeout_global(Some(DEADLINE));
    let explain = |error: ureq::Error| failed(error.to_string());
    let agent = config.build().new_agent();
    let mut response = match json {
        Some(json) => agent.post(uri).content_type("application/json").send(json),
        None => agent.get(uri).call(),
    }
    .map_err(explain)?;
    if response.status() != 200 {
        return Err(failed(format!("the server answered {}", response.status())));
    }
    response.body_mut().with_config().limit(MAX_BYTES).read_to_vec().map_err(explain)
}
