//! The ciphertext of sealed workspaces and of jobs' results, as `TENANT/PREFIX/OBJECT`.

mod guests;
mod objects;
mod stores;

pub(crate) use self::objects::Storage;
