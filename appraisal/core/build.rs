//! Takes AMD's root and VCEK-signing certificates from the `sev` crate. `roots.rs` pins them.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use sev::certs::snp::builtin::{genoa, milan, turin};

fn main() -> Result<(), Box<dyn Error>> {
    let bundle = [milan::ARK, milan::ASK, genoa::ARK, genoa::ASK, turin::ARK, turin::ASK];
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    fs::write(folder.join("amd.pem"), bundle.join(&b'\n'))?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
