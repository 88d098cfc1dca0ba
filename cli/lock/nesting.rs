//! Noticing that a job asks for a lock under which it already runs, and so would wait for itself.

use quorlock_client::{Client, Guard, Path};

/// A line for each lock that a `quorlock lock` above this process holds: its token, and then its path.
pub const VARIABLE: &str = "QUORLOCK_HELD";

fn inherited() -> String {
    std::env::var(VARIABLE).unwrap_or_default()
}

/// The variable's value for a job under `guard`.
pub fn with(guard: &Guard) -> String {
    format!("{}{}{}\n", inherited(), guard.token(), guard.name())
}

pub async fn runs_under(client: &Client, name: &Path) -> bool {
    let inherited = inherited();
    let tokens: Vec<u64> = inherited
        .lines()
        .filter_map(|line| line.strip_suffix(name.as_str())?.parse().ok())
        .collect();
    // A variable can outlive its lock, as in a job that `at` runs later.
    !tokens.is_empty()
        && client
            .holders(name)
            .await
            .is_ok_and(|all| all.iter().any(|it| tokens.contains(&it.token.get())))
}
