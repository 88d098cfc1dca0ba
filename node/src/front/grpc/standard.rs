//! gRPC's own health and reflection services. They tell nothing private, and need no credential.

use futures_util::StreamExt;
use quorlock_proto::wire;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder;

use crate::lifecycle::Lifecycle;
use crate::service::Service;

pub(super) fn add_to(routes: Routes, service: &Service, lifecycle: &Lifecycle) -> Routes {
    let ((reporter, health), mut readiness) =
        (tonic_health::server::health_reporter(), service.readiness());
    lifecycle.spawn(async move {
        while let Some(is_ready) = readiness.next().await {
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
        .add_service(health)
        .add_service(reflection().build_v1().expect(VALID))
        .add_service(reflection().build_v1alpha().expect(VALID))
}
