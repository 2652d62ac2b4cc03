//! Generates the gRPC types, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=sealroom");
    println!("cargo:rerun-if-changed=spiffe");
    let files =
        ["administration", "attestation", "audit", "gateway", "host", "sandbox", "verifier"]
            .map(|name| format!("sealroom/v1/{name}.proto"));
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true).open_files(files)?;
    let descriptors = std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin");
    std::fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".sealroom.v1.Chunk")
        .bytes(".sealroom.v1.ExecResponse")
        .bytes(".sealroom.v1.FileContent")
        .bytes(".sealroom.v1.Forwarded")
        .bytes(".sealroom.v1.ReadFileResponse")
        .bytes(".sealroom.v1.WriteFileRequest")
        .btree_map(".sealroom.v1")
        .extern_path(".sealroom.v1.SecretValue", "crate::SecretValue")
        .compile_fds(compiler.file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .build_client(false)
        .skip_debug([".X509SVID", ".JWTSVID"])
        .compile_fds(protox::compile(["spiffe/workload.proto"], ["."])?)?;
    Ok(())
}
