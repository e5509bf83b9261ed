//! The gRPC surface: decode, call one operation, encode. Only this module knows the proto types.

mod call;
pub mod codec;
mod context;
mod decode;
mod encode;
mod gate;
mod generated;
mod handlers;
pub mod json;
mod observe;
mod outcomes;
mod progress;
mod status;
mod versioned;

use tonic::{codec::CompressionEncoding, service::Routes};
use tonic_health::pb::health_server::{Health, HealthServer};

pub use self::{call::Auth, context::Handlers, gate::Unwelcome, generated::service_ops_server::SERVICE_NAME};
use self::{
    gate::public::{self, Places},
    generated::DESCRIPTORS,
    versioned::Versioned,
};
use crate::model::limits;

/// ServiceOps, health, and both versions of reflection. `memory` is how many bytes calls in flight may take.
pub fn routes(
    handlers: Handlers,
    auth: Auth,
    memory: usize,
    health: HealthServer<impl Health>,
) -> Result<Routes, tonic_reflection::server::Error> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            // Lets grpcurl print the details of an error.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let ops = handlers.ops.clone();
    let metrics = handlers.metrics.clone();
    let server = generated::service_ops_server::ServiceOpsServer::new(handlers)
        .max_decoding_message_size(limits::REQUEST_BYTES)
        .accept_compressed(CompressionEncoding::Gzip)
        .send_compressed(CompressionEncoding::Gzip);
    let server = gate::Gate::new(server, ops, auth, memory);
    let for_health = Places::new(memory / public::BYTES_FOR_HEALTH);
    let for_reflection = Places::new(memory / public::BYTES_FOR_REFLECTION);
    Ok(Routes::new(Versioned(observe::Observed::new(server, metrics)))
        .add_service(Versioned(for_health.guard(health.max_decoding_message_size(public::REQUEST_BYTES))))
        .add_service(for_reflection.guard(reflection().build_v1()?.max_decoding_message_size(public::REQUEST_BYTES)))
        .add_service(
            for_reflection.guard(reflection().build_v1alpha()?.max_decoding_message_size(public::REQUEST_BYTES)),
        ))
}
