//! Tests that drive the built programs and real VMs.
