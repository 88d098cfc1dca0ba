//! A simulated node has no live page.

pub(crate) fn routes(_: std::sync::Arc<crate::service::Service>) -> axum::Router {
    axum::Router::new()
}
