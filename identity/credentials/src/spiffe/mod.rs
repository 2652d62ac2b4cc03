//! SPIFFE bundles and JWT SVIDs.

mod bundle;
mod jwt;

pub use bundle::Bundle;
pub use jwt::JwtSvid;
