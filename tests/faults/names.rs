//! `names`

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, ensure};
use quorlock_client::{Client, Options};
use tokio::net::UdpSocket;

use crate::rig::{
    Block, CLIENT_PORT, CLIENTS, Cluster, Lan, PEER_PORT, Site, address, connect, soon, tool,
};

/// Less than the 5 s for which the C library waits on a silent name server.
const SESSION_TIMEOUT: Duration = Duration::from_secs(4);

/// The host number of a name server that never answers.
const SILENT: u64 = 253;

/// Have members and clients go by name, while hosts and name servers fail
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(Args {}: Args, site: &Site) -> anyhow::Result<()> {
    let lan = Lan::build(3).await?;
    tool::run(&format!("ip address add {}/24 dev lan", address(SILENT)), &[]).await?;
    let _silent = UdpSocket::bind((address(SILENT), 53)).await?;
    tokio::spawn(serve_names(UdpSocket::bind((address(CLIENTS), 53)).await?));
    let settings = site.folder.join("resolv.conf");
    let use_servers = |hosts: &[u64]| {
        let lines = hosts.iter().map(|host| format!("nameserver {}\n", address(*host)));
        std::fs::write(&settings, lines.collect::<String>())
    };
    use_servers(&[CLIENTS])?;
    // Only this run's own mount namespace sees it.
    tool::run("mount --bind", &[settings.as_ref(), "/etc/resolv.conf".as_ref()]).await?;

    let mut cluster = Cluster::new(site, "node", 3);
    cluster.known_at = |id| format!("node{id}.test:{PEER_PORT}");
    cluster.start_all().await?;
    let all = format!("all.test:{CLIENT_PORT}");

    let impatient = Options::new().connect_timeout(Duration::from_secs(1));
    let error = Client::connect_with("nobody.test", impatient).await.err();
    let error = error.context("an unknown name led to a node")?.to_string();
    ensure!(error.contains("the name nobody.test was not found"), "{error}");

    lan.block(
        &Block::between(&[1], &[2, 3])
            .into_iter()
            .chain(Block::one_way(&[CLIENTS], &[1]))
            .collect::<Vec<_>>(),
    )
    .await?;
    let client = connect(&all, SESSION_TIMEOUT).await?;
    let guard = soon("a lock", client.lock("held")).await??;
    let answers = quorlock_client::status(&all).await?;
    let reached: Vec<_> = answers.iter().map(|(_, it)| it.as_ref().ok().map(|it| it.id)).collect();
    ensure!(reached == [None, Some(2), Some(3)], "one name for three hosts gave {answers:?}");
    lan.heal().await?;
    println!("one name for three hosts serves while the first is off");

    for (servers, which) in
        [(&[SILENT, CLIENTS][..], "the first name server"), (&[SILENT], "every name server")]
    {
        cluster.leader().await?;
        use_servers(servers)?;
        let (dead, pause) = cluster.kill_leader(&client).await?;
        tokio::time::sleep(SESSION_TIMEOUT).await;
        ensure!(guard.is_held(), "a lock was lost with {which} silent, after a pause of {pause:?}");
        println!("with {which} silent, a kill of the leader paused locks for {pause:.0?}");
        cluster.start(&[dead])?;
    }
    cluster.finish().await
}

/// Knows `node1.test` and the like, and `all.test`.
async fn serve_names(socket: UdpSocket) {
    const HEADER: usize = 12;
    let mut query = [0; 512];
    while let Ok((length, asker)) = socket.recv_from(&mut query).await {
        let Some(end) = query[HEADER..length].iter().position(|byte| *byte == 0) else { continue };
        // The name, its type and its class.
        let question = &query[HEADER..HEADER + end + 5];
        let hosts: &[u8] = match question[..end].strip_suffix(b"\x04test") {
            Some(b"\x03all") => b"123",
            Some([5, b'n', b'o', b'd', b'e', id]) => std::slice::from_ref(id),
            _ => b"",
        };
        let (status, wants_ipv4) =
            (if hosts.is_empty() { 0x83 } else { 0x80 }, question[end + 2] == 1);
        let hosts = if wants_ipv4 { hosts } else { b"" };
        let header = [query[0], query[1], 0x81, status, 0, 1, 0, hosts.len() as u8, 0, 0, 0, 0];
        let mut answer = [&header, question].concat();
        for host in hosts.iter().flat_map(|id| address(u64::from(id - b'0')).parse::<Ipv4Addr>()) {
            // The name in the question, an IPv4 address, not to be cached, of four bytes.
            answer.extend([0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
            answer.extend(host.octets());
        }
        _ = socket.send_to(&answer, asker).await;
    }
}
