//! Which members are slow to apply the log while clients wait on them. Followers tell their leader
//! over the relay.

use tokio::sync::watch;

#[derive(Clone, Default)]
pub(crate) struct Strains {
    own: watch::Sender<bool>,
    followers: watch::Sender<usize>,
}

impl Strains {
    pub fn set_own(&self, is_straining: bool) {
        self.own.send_if_modified(|was| std::mem::replace(was, is_straining) != is_straining);
    }

    pub(super) fn own(&self) -> watch::Receiver<bool> {
        self.own.subscribe()
    }

    /// How many strain.
    pub fn followers(&self) -> watch::Receiver<usize> {
        self.followers.subscribe()
    }

    /// Counts one more until the result is dropped.
    pub fn count_follower(&self) -> Counted {
        self.followers.send_modify(|count| *count += 1);
        Counted(self.followers.clone())
    }
}

pub(crate) struct Counted(watch::Sender<usize>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
