//! TLS 1.3 followed by attestation that is bound to the connection.
