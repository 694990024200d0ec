//! An owner's heartbeat thread on PostgreSQL. It has three jobs:
//!
//! - It renews the owner's row, which keeps the owner in the `alive` view.
//! - It wakes the drivers of runs that other processes have added events to.
//! - It releases runs that this process owns but no longer works on, as after a claim whose answer was lost.

use crate::Result;
use crate::db::wakeup::Wakeups;
use crate::db::{Db, Server};
use convoke_core::RunId;
use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The state of the heartbeat thread.
struct Heartbeat {
    owner: String,
    lease: Duration,
    wakeups: Wakeups,
    last_beat: Instant,
    /// For each of the owner's runs, the sequence number of its latest external event at the last poll.
    last_external_seqs: HashMap<String, i64>,
}

/// The owner counts as alive from when this returns until `stop` loses its sender.
pub(crate) fn start_heartbeat(
    server: &Server,
    owner: &str,
    lease: Duration,
    wakeups: Wakeups,
    stop: Receiver<()>,
) -> Result<()> {
    let mut heartbeat = Heartbeat {
        owner: owner.into(),
        lease,
        wakeups,
        last_beat: Instant::now(),
        last_external_seqs: HashMap::new(),
    };
    let db = server.connect()?;
    db.execute("DELETE FROM owners WHERE beat + lease < now() - interval '7 days'", ())?;
    heartbeat.beat(&db)?;
    let server = server.clone();
    std::thread::Builder::new().name("heartbeat".into()).spawn(move || heartbeat.run(&server, db, &stop))?;
    Ok(())
}

impl Heartbeat {
    fn run(mut self, server: &Server, db: Db, stop: &Receiver<()>) {
        let mut connection = Some(db);
        while stop.recv_timeout(POLL_INTERVAL.min(self.lease / 4)) == Err(RecvTimeoutError::Timeout) {
            if let Some(db) = &connection
                && let Err(error) = self.tick(db)
            {
                tracing::debug!(%error, "the heartbeat lost its connection");
                connection = None;
            }
            if connection.is_none() {
                match self.reconnect(server) {
                    Ok(db) => connection = Some(db),
                    Err(error) => tracing::debug!(%error, "the heartbeat could not reconnect"),
                }
            }
        }
    }

    fn reconnect(&mut self, server: &Server) -> Result<Db> {
        let db = server.connect()?;
        self.beat(&db)?;
        Ok(db)
    }

    /// Beats if that is due, and wakes the runs that have new external events or have been taken away.
    fn tick(&mut self, db: &Db) -> Result<()> {
        if self.last_beat.elapsed() >= self.lease / 4 {
            self.beat(db)?;
        }
        if self.wakeups.is_empty() {
            return Ok(());
        }
        let latest: Vec<(String, i64)> =
            db.rows("SELECT id, mail_seq FROM runs WHERE owner = $1", [&self.owner])?;
        let unchanged =
            latest.iter().filter(|(run, seq)| seq == self.last_external_seqs.get(run).unwrap_or(&0));
        self.wakeups.wake_all_except(unchanged.map(|(run, _)| run.clone()).collect());
        self.last_external_seqs = latest.into_iter().collect();
        Ok(())
    }

    /// Renews the owner's row, and releases its runs that have no driver.
    fn beat(&mut self, db: &Db) -> Result<()> {
        let sql = "INSERT INTO owners (id, session, beat, lease)
            VALUES ($1, pg_backend_pid(), now(), $2 * interval '1 millisecond')
            ON CONFLICT (id) DO UPDATE SET session = excluded.session, beat = excluded.beat";
        db.execute(sql, (&self.owner, self.lease.as_millis() as i64))?;
        self.last_beat = Instant::now();
        // A wakeup is registered before its claim commits, so a run without one has lost its driver.
        for (run, fence) in
            db.rows::<(String, i64)>("SELECT id, fence FROM runs WHERE owner = $1", [&self.owner])?
        {
            if !self.wakeups.contains(&RunId::new(run.as_str())) {
                db.execute("UPDATE runs SET owner = NULL WHERE id = $1 AND fence = $2", (run, fence))?;
            }
        }
        Ok(())
    }
}
