//! The one encoding of everything that is signed or hashed field by field.

/// Joins fields, each after its length as a big-endian `u64`, so that no two lists give the same
/// bytes. The first field is always a versioned label that names the purpose.
pub fn length_prefixed(fields: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for field in fields {
        bytes.extend((field.len() as u64).to_be_bytes());
        bytes.extend(*field);
    }
    bytes
}
