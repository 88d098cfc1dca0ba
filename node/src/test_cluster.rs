//! A whole cluster inside one process.

use tempfile::TempDir;

use crate::error::At;
use crate::{Config, Error, Members, Node, transport};

/// Three real nodes on free loopback ports and in a temporary folder, for a program's own tests.
///
/// Dropping this stops them and deletes their data.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = quorlock_node::TestCluster::start().await?;
/// println!("give {} to Client::connect", cluster.endpoints());
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "the cluster stops when this is dropped"]
pub struct TestCluster {
    pub(crate) nodes: Vec<Node>,
    endpoints: String,
    _folder: TempDir,
}

impl TestCluster {
    /// Starts the nodes. A client waits by itself for their first election.
    pub async fn start() -> Result<Self, Error> {
        const FREE_PORT: &str = "127.0.0.1:0";
        let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
        let (mut sockets, mut members) = (Vec::new(), Vec::new());
        for id in 1..=3 {
            let config = Config::new(id, folder.path().join(id.to_string()));
            let peers = transport::bind(FREE_PORT).await?;
            members.push((id, transport::check_exposure(&peers, crate::Port::Peer, &config)?));
            sockets.push((config, transport::bind(FREE_PORT).await?, peers));
        }
        let (members, mut nodes) = (Members::new(members)?, Vec::new());
        for (config, clients, peers) in sockets {
            nodes.push(
                Node::start_on(config.initial_cluster(members.clone()), clients, peers).await?,
            );
        }
        let endpoints: Vec<_> =
            nodes.iter().map(|node| node.client_address().to_string()).collect();
        Ok(Self { nodes, endpoints: endpoints.join(","), _folder: folder })
    }

    /// The nodes' client addresses, with commas between.
    pub fn endpoints(&self) -> &str {
        &self.endpoints
    }

    /// Stops one of the running nodes. After the second there is no quorum, and guards lapse.
    pub async fn stop_a_node(&mut self) -> Result<(), Error> {
        match self.nodes.pop() {
            Some(node) => node.shutdown().await,
            None => Ok(()),
        }
    }
}
