//! gRPC's own health and reflection services. They tell nothing private, and need no credential.

use quorlock_proto::wire;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder;

use super::MAX_CALL_BYTES;
use crate::lifecycle::Lifecycle;
use crate::service::{Readiness, Service};

pub(super) fn add_to(routes: Routes, service: &Service, lifecycle: &Lifecycle) -> Routes {
    let ((reporter, health), mut readiness) =
        (tonic_health::server::health_reporter(), service.readiness_changes());
    readiness.mark_changed();
    lifecycle.spawn(async move {
        while readiness.changed().await.is_ok() {
            let is_ready = *readiness.borrow() == Readiness::Ready;
            let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            for name in ["", wire::quorlock_server::SERVICE_NAME] {
                reporter.set_service_status(name, status).await;
            }
        }
    });
    let reflection = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    const VALID: &str = "the descriptors are built in";
    routes
        .add_service(health.max_decoding_message_size(MAX_CALL_BYTES))
        .add_service(
            reflection().build_v1().expect(VALID).max_decoding_message_size(MAX_CALL_BYTES),
        )
        .add_service(
            reflection().build_v1alpha().expect(VALID).max_decoding_message_size(MAX_CALL_BYTES),
        )
}
