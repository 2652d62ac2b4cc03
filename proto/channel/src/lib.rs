//! The multiplexed channel between a guest and its host.
