//! The console's sign-in sessions. A cookie is valid only while its hash is stored here.

use crate::{Result, Store, now};
use convoke_core::{Time, digest};

impl Store {
    pub async fn start_session(&self, cookie: &str, until: Time) -> Result<()> {
        let hash = digest(cookie.as_bytes());
        self.write(move |db| {
            db.execute("DELETE FROM sessions WHERE until <= $1", [now().0])?;
            db.execute("INSERT INTO sessions VALUES ($1, $2)", (&hash, until.0))
        })
        .await
    }

    pub async fn has_session(&self, cookie: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM sessions WHERE hash = $1 AND until > $2";
        Ok(self.value::<i64>(sql, (digest(cookie.as_bytes()), now().0)).await?.is_some())
    }

    pub async fn end_session(&self, cookie: &str) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE hash = $1", [digest(cookie.as_bytes())]).await
    }
}
