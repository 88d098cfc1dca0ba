//! One of Debian's Redis, and the lock that its manual gives: `SET NX PX`, tried until it works, and
//! a script that deletes the key if it is still ours. By default Redis syncs no write.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Script};

use super::{Daemon, Servers, Site, show_version, until};
use crate::load::Locker;
use crate::local_cluster::Port;

static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new("return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0")
});

pub struct Redis {
    daemon: Daemon,
    pub port: Port,
}

impl Redis {
    pub async fn start(site: &Site) -> Result<Self> {
        let (port, mut command) = (site.port()?, Command::new("redis-server"));
        show_version(Command::new("redis-server").arg("--version"))?;
        command.args(["--bind", "127.0.0.1", "--port", &port.address.port().to_string()]);
        let daemon = Daemon::start(command, &site.folder.join("redis"))?;
        until("Redis", async || connect(port.public, Duration::ZERO).await).await?;
        Ok(Self { daemon, port })
    }
}

impl Servers for Redis {
    fn pids(&self) -> Vec<u32> {
        vec![self.daemon.pid()]
    }

    fn leader(&mut self) -> LocalBoxFuture<'_, Result<usize>> {
        async { Ok(0) }.boxed_local()
    }

    fn kill(&mut self, _: usize) {
        self.daemon.kill();
    }

    fn restart(&mut self, _: usize) -> Result<()> {
        self.daemon.restart()
    }
}

#[derive(Clone)]
pub struct Client {
    connection: MultiplexedConnection,
    retry_pause: Duration,
}

pub async fn connect(address: SocketAddr, retry_pause: Duration) -> Result<Client> {
    let client = redis::Client::open(format!("redis://{address}"))?;
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    let connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
    Ok(Client { connection, retry_pause })
}

impl Locker for Client {
    type Held = (String, u64);

    async fn acquire(&mut self, name: &str) -> Result<(Self::Held, Option<u64>)> {
        let (owner, mut set) = (rand::random::<u64>(), redis::cmd("SET"));
        set.arg(name).arg(owner).arg("NX").arg("PX").arg(10_000);
        while set.query_async::<Option<String>>(&mut self.connection).await?.is_none() {
            tokio::time::sleep(self.retry_pause).await;
        }
        Ok(((name.into(), owner), None))
    }

    async fn release(&mut self, (name, owner): Self::Held) -> Result<()> {
        let deleted: bool =
            RELEASE.key(&name).arg(owner).invoke_async(&mut self.connection).await?;
        ensure!(deleted, "{name} was lost");
        Ok(())
    }
}
