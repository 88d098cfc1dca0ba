//! The manual's Rust snippets, word for word, so that they are compiled. `manual.rs` checks that none is missing.

#![allow(dead_code, unused_variables, reason = "a snippet shows only its first steps")]

use quorlock_client::{Client, Create, Error, Scope, Token, Transaction};

async fn settle(order: u64, token: Token) -> Result<(), Error> {
    Ok(())
}

async fn refund(token: Token) -> Result<(), Error> {
    Ok(())
}

async fn reload(client: &Client) -> Result<(), Error> {
    Ok(())
}

#[rustfmt::skip]
async fn all(client: Client, order: u64) -> anyhow::Result<()> {
    {
        let guard = client.lock("orders/42").await?;                             // Rust
        guard.while_held(settle(order, guard.token())).await??;                  // stops if the lock is lost
    }
    {
        use quorlock_client::{Client, Lock};

        let client = Client::connect("10.0.0.1:7181,10.0.0.2:7181,10.0.0.3:7181").await?;
        let guard = client.acquire(Lock::exclusive("orders/42").label("refund")).await?;
        guard.while_held(refund(guard.token())).await??;
        guard.release().await?;
        client.close().await?;
    }
    {
        let guard = client.lock(format!("pages/{}", quorlock_client::escape("https://example.com/a"))).await?;
    }
    {
        let client = Client::connect_from_env().await?;
    }
    {
        let cluster = quorlock_node::TestCluster::start().await?;
        let client = Client::connect(cluster.endpoints()).await?;
    }
    {
        client.create(Create::new("app/config").value("one").with_parents()).await?;
        let node = client.get("app/config").await?;
        client.set("app/config", "two", Some(node.stat.version)).await?;   // BadVersion if it has changed
    }
    {
        let sale = Transaction::new()
            .set("stock/42", "99", Some(7))
            .create(Create::new("orders/order-").sequential());
        client.commit(sale).await?;
    }
    {
        let mut watch = client.watch("app", Scope::Subtree).await?;
        reload(&client).await?;                       // watch first, read second
        while watch.next().await.is_some() {
            reload(&client).await?;
        }
    }
    Ok(())
}
