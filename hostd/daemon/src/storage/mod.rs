//! The ciphertext of sealed workspaces (saved copies of a sandbox's `/workspace`) and of jobs'
//! results, as `TENANT/PREFIX/OBJECT`.

mod guests;
mod objects;
mod stores;

pub(crate) use self::objects::Storage;
