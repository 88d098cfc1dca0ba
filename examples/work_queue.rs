//! A work queue, built by hand from sequential znodes and watches.
//!
//! A job is a sequential node. A worker claims one with an ephemeral node, so the job of a worker
//! that dies goes to another. That means a job can run twice, and its effect must bear that.

mod common;

use anyhow::{Result, ensure};
use quorlock_client::blocking::Client;
use quorlock_client::{Code, Create, Scope, Transaction};

const JOBS: i64 = 30;

struct Queue(String);

struct Job {
    name: String,
    payload: String,
}

impl Queue {
    fn push(&self, client: &Client, payload: String) -> Result<()> {
        client.create(Create::new(format!("{}/jobs/job-", self.0)).sequential().value(payload))?;
        Ok(())
    }

    /// Waits for the oldest job that nobody has claimed. None once the queue is closed and empty.
    fn claim(&self, client: &Client) -> Result<Option<Job>> {
        // The watch comes before the look, so that nothing can slip in between.
        let mut changes = client.watch(&self.0, Scope::Subtree)?;
        loop {
            let closed = client.get(&self.0)?.value == "closed";
            let names = client.children(format!("{}/jobs", self.0))?;
            if closed && names.is_empty() {
                return Ok(None);
            }
            for name in names {
                let path = format!("{}/jobs/{name}", self.0);
                let claim = Create::new(format!("{}/claims/{name}", self.0)).ephemeral();
                match client.commit(Transaction::new().check(&path, None).create(claim)) {
                    Ok(_) => {
                        let payload = String::from_utf8(client.get(&path)?.value.into())?;
                        return Ok(Some(Job { name, payload }));
                    }
                    Err(error) if matches!(error.code(), Some(Code::NodeExists | Code::NoNode)) => {
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            changes.next();
        }
    }

    fn finish(&self, client: &Client, job: &Job) -> Result<()> {
        let both = ["jobs", "claims"].map(|kind| format!("{}/{kind}/{}", self.0, job.name));
        client.commit(Transaction::new().delete(&both[0], None).delete(&both[1], None))?;
        Ok(())
    }
}

fn main() -> Result<()> {
    let (folder, client, queue) =
        (tempfile::tempdir()?, common::connect()?, Queue(common::unique("queue")));
    let db = common::database(&folder)?;
    db.execute_batch("CREATE TABLE results (job TEXT PRIMARY KEY, payload TEXT)")?;
    let nodes = ["/jobs", "/claims", ""].map(|part| format!("{}{part}", queue.0));
    nodes[..2]
        .iter()
        .try_for_each(|path| client.create(Create::new(path).with_parents()).map(drop))?;

    queue.push(&client, "picture 0".into())?;
    let doomed = common::connect()?;
    let abandoned = queue.claim(&doomed)?.expect("there is a job");
    println!("A worker claimed {}, and will leave without finishing it.", abandoned.name);

    common::on_hosts(4, |host, client| {
        if host == 0 {
            (1..JOBS).try_for_each(|number| queue.push(client, format!("picture {number}")))?;
            client.set(&queue.0, "closed", None)?;
            return Ok(doomed.close()?);
        }
        let db = common::database(&folder)?;
        while let Some(job) = queue.claim(client)? {
            db.execute("INSERT OR IGNORE INTO results VALUES (?1, ?2)", (&job.name, &job.payload))?;
            queue.finish(client, &job)?;
        }
        Ok(())
    })?;

    nodes.iter().try_for_each(|path| client.delete(path, None))?;
    let done = common::number(&db, "SELECT count(DISTINCT payload) FROM results")?;
    println!("{done} of {JOBS} jobs done.");
    ensure!(done == JOBS, "a job was lost");
    Ok(())
}
