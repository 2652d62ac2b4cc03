//! Takes a guest from its initrd to its verified root.
