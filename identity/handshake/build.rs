//! Generates the handshake's messages, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=handshake.proto");
    Ok(prost_build::compile_fds(protox::compile(["handshake.proto"], ["."])?)?)
}
