//! Names, keys, chains, files, signed documents and TLS, with one fault at a time.
#![cfg(test)]

mod chains;
mod documents;
mod domain;
mod files;
mod mutual_tls;
mod text;
