//! Generates the gRPC types, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=sealroom");
    println!("cargo:rerun-if-changed=spiffe");
    let files = ["attestation", "host", "sandbox", "verifier"]
        .map(|name| format!("sealroom/v1/{name}.proto"));
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".sealroom.v1.Chunk")
        .extern_path(".sealroom.v1.SecretValue", "crate::SecretValue")
        .compile_fds(protox::compile(files, ["."])?)?;
    tonic_prost_build::configure()
        .build_transport(false)
        .build_client(false)
        .skip_debug([".X509SVID", ".JWTSVID"])
        .compile_fds(protox::compile(["spiffe/workload.proto"], ["."])?)?;
    Ok(())
}
