//! Waiting, with a limit that turns a hang into a failure.

use std::time::Duration;

use anyhow::Context;

/// Far more than anything should take.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn soon<T>(what: &str, work: impl Future<Output = T>) -> anyhow::Result<T> {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.ok().with_context(|| format!("waited {PATIENCE:?} in vain for {what}"))
}

/// Asks until there is an answer.
pub async fn until<T>(
    what: &str,
    mut ask: impl AsyncFnMut() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let asking = async {
        loop {
            if let Some(answer) = ask().await? {
                return Ok(answer);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    soon(what, asking).await?
}
