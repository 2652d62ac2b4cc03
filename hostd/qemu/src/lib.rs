//! Loads an image into QEMU's software emulation.
