//! The console's sessions. The store has only a hash of each cookie, and the session's token is encrypted.

use crate::{Result, Store, now};
use convoke_core::{Time, digest};

impl Store {
    /// Also removes the sessions that have expired.
    pub async fn start_session(&self, cookie: &str, sealed_token: Vec<u8>, until: Time) -> Result<()> {
        let hash = digest(cookie.as_bytes());
        self.write(move |db| {
            db.execute("DELETE FROM sessions WHERE until <= $1", [now().0])?;
            db.execute("INSERT INTO sessions VALUES ($1, $2, $3)", (&hash, until.0, &sealed_token))
        })
        .await
    }

    /// The encrypted token of the session, unless that has ended.
    pub async fn session(&self, cookie: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT sealed FROM sessions WHERE hash = $1 AND until > $2";
        self.value(sql, (digest(cookie.as_bytes()), now().0)).await
    }

    pub async fn end_session(&self, cookie: &str) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE hash = $1", [digest(cookie.as_bytes())]).await
    }
}
