//! Digests, timestamps and text files, as every part of Sealroom reads them.
