//! `quorlock elect`

use std::ffi::OsString;

use quorlock_client::{Client, Election, Error, Path};
use serde_json::json;

use crate::connection::Connection;
use crate::output::{Format, holder_json};
use crate::signals::Signals;
use crate::value;

/// Campaign in an election until interrupted or, with no value, follow its leader
#[derive(clap::Args)]
pub struct Args {
    name: Path,

    /// What observers see while this candidate leads, such as its address
    value: Option<OsString>,

    /// Say what this candidate is
    #[arg(long, default_value = "", hide_default_value = true, requires = "value")]
    label: String,

    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let value = args.value.map(value::read).transpose()?;
    let take_part = async |client: &Client| {
        let election = client.election(&args.name).label(&args.label);
        let part = async {
            match value {
                Some(value) => campaign(&election, value, args.format).await,
                None => observe(&election, args.format).await,
            }
        };
        Signals::catch()?.or(part).await.unwrap_or(Ok(()))
    };
    args.connection.session(take_part).await
}

async fn campaign(election: &Election, value: Vec<u8>, format: Format) -> anyhow::Result<()> {
    let leadership = loop {
        match election.campaign(value.clone()).await {
            Err(Error::SessionExpired) => {}
            outcome => break outcome?,
        }
    };
    let token = leadership.token();
    format.print(
        json!({"event": "elected", "token": token.get()}),
        [format!("elected with token {token}")],
    )?;
    Err(Error::Lost(leadership.lost().await).into())
}

async fn observe(election: &Election, format: Format) -> anyhow::Result<()> {
    let mut observer = election.observe().await?;
    while let Some(leader) = observer.next().await {
        let text = leader.as_ref().map_or("no leader".into(), |leader| {
            format!("{:?} leads: {leader}", String::from_utf8_lossy(&leader.value))
        });
        format.print(
            json!({"event": "leader", "leader": leader.as_ref().map(holder_json)}),
            [text],
        )?;
    }
    Err(election.leader().await.err().unwrap_or(Error::Closed).into())
}
