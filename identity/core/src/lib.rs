//! Names, keys, certificates and signed documents of a trust domain.
