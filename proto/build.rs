//! Generates the protocol's Rust types.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=quorlock.proto");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).open_file("quorlock.proto")?;
    let descriptors = PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors");
    std::fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .codec_path("crate::codec::LeanCodec")
        .enum_attribute(".quorlock.v1.Code", "#[non_exhaustive]")
        .skip_debug([".quorlock.v1.SetSecret"])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
