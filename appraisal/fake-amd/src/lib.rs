//! Signs real-format SEV-SNP reports and certificates under a root of its own.
