//! The simulator makes its own clusters.

/// Never made.
pub struct TestCluster;
