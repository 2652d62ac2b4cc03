//! Builds a manifest into a measured image.
