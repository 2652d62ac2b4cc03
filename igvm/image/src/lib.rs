//! Image folders, their measured pages and launch digests.
