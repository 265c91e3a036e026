//! Generates the SDK's types from `proto/`, with no need for `protoc`.

use std::{error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto/sapwood/v1");
    let mut files = fs::read_dir("proto/sapwood/v1")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["proto"])?;
    let path = std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(path, protox::prost::Message::encode_to_vec(&descriptors))?;
    let builder = tonic_prost_build::configure().codec_path("crate::codec::Codec");
    builder.bytes(".").btree_map(".").compile_fds(descriptors)?;
    Ok(())
}
