//! Generates the protocol's Rust types.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=quorlock.proto");
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .enum_attribute(".quorlock.v1.Code", "#[non_exhaustive]")
        .compile_fds(protox::compile(["quorlock.proto"], ["."])?)?;
    Ok(())
}
