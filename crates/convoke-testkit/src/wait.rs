//! Lets a test wait for a condition instead of sleeping.

use std::time::{Duration, Instant};

use tokio::sync::watch;

/// Holds back replies until the test opens it. Clones share one gate, and once open it stays open.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    is_open: watch::Sender<bool>,
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.is_open.send_replace(true);
    }

    pub(crate) async fn wait_until_open(&self) {
        let mut state = self.is_open.subscribe();
        state.wait_for(|open| *open).await.expect("this gate keeps the sender alive");
    }
}

/// Blocks the thread until `condition` holds, polling every 5 ms. Panics, naming `what`, after 60 s.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up after 60 s of waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
