//! An owner's thread on PostgreSQL. It keeps the owner among the `alive`, rings for mail from other processes, and
//! frees the runs that this process owns and no longer works on, as after a commit whose answer was lost.

use crate::Result;
use crate::db::{Db, Server};
use crate::doorbell::Doorbells;
use convoke_core::RunId;
use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(100);

struct Presence {
    id: String,
    lease: Duration,
    bells: Doorbells,
    beaten: Instant,
    /// The latest mail of each of its runs, when it last looked.
    mail: HashMap<String, i64>,
}

/// The owner is alive when this returns, and until `ended` has no sender.
pub(crate) fn keep(
    server: &Server,
    id: &str,
    lease: Duration,
    bells: Doorbells,
    ended: Receiver<()>,
) -> Result<()> {
    let (server, mut presence) = (
        server.clone(),
        Presence { id: id.into(), lease, bells, beaten: Instant::now(), mail: HashMap::new() },
    );
    let db = server.connect()?;
    db.execute("DELETE FROM owners WHERE beat + lease < now() - interval '7 days'", ())?;
    presence.beat(&db)?;
    let mut db = Some(db);
    std::thread::Builder::new().name("heartbeat".into()).spawn(move || {
        while ended.recv_timeout(POLL.min(lease / 4)) == Err(RecvTimeoutError::Timeout) {
            db = db.filter(|db| presence.tend(db).is_ok());
            db = db.or_else(|| server.connect().ok().filter(|db| presence.beat(db).is_ok()));
        }
    })?;
    Ok(())
}

impl Presence {
    fn tend(&mut self, db: &Db) -> Result<()> {
        if self.beaten.elapsed() >= self.lease / 4 {
            self.beat(db)?;
        }
        if !self.bells.is_empty() {
            let mail: Vec<(String, i64)> =
                db.rows("SELECT id, mail_seq FROM runs WHERE owner = ?1", [&self.id])?;
            let quiet = mail.iter().filter(|(run, latest)| latest == self.mail.get(run).unwrap_or(&0));
            self.bells.ring_all_but(quiet.map(|(run, _)| run.clone()).collect());
            self.mail = mail.into_iter().collect();
        }
        Ok(())
    }

    fn beat(&mut self, db: &Db) -> Result<()> {
        let sql = "INSERT INTO owners (id, session, beat, lease)
            VALUES (?1, pg_backend_pid(), now(), ?2 * interval '1 millisecond')
            ON CONFLICT (id) DO UPDATE SET session = excluded.session, beat = excluded.beat";
        db.execute(sql, (&self.id, self.lease.as_millis() as i64))?;
        self.beaten = Instant::now();
        // A bell is hung before its claim commits, so a run without one has lost its driver.
        for (run, fence) in
            db.rows::<(String, i64)>("SELECT id, fence FROM runs WHERE owner = ?1", [&self.id])?
        {
            if !self.bells.has(&RunId::new(run.as_str())) {
                db.execute("UPDATE runs SET owner = NULL WHERE id = ?1 AND fence = ?2", (run, fence))?;
            }
        }
        Ok(())
    }
}
