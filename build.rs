//! Compiles `proto/` with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let descriptors = protox::compile(["svcops/v1/service_ops.proto"], ["proto"])?;
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

    // The messages and the client are public.
    let mut messages = tonic_prost_build::Config::new();
    messages.btree_map(["."]).enable_type_names().type_name_domain(["."], "type.googleapis.com");
    tonic_prost_build::configure().build_server(false).compile_fds_with_config(descriptors.clone(), messages)?;

    // The server is private, and decodes through a codec of its own.
    let server = out.join("server");
    fs::create_dir_all(&server)?;
    tonic_prost_build::configure()
        .build_client(false)
        .extern_path(".svcops.v1", "crate::pb")
        .codec_path("crate::grpc::codec::BoundedCodec")
        .out_dir(server)
        .compile_fds(descriptors)?;
    Ok(())
}
