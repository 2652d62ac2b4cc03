//! Judges SEV-SNP attestation reports.
