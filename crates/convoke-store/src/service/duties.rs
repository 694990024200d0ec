//! Gives a job to one process at a time. A process keeps it for as long as it lives.

use crate::workers::owner::Liveness;
use crate::{Result, Store};

impl Store {
    /// Whether this process has the job of this name. It takes the job if no live process has it.
    pub async fn take_duty(&self, name: &'static str) -> Result<bool> {
        let own_id = self.owner().await?;
        let sql = "SELECT owner FROM duties WHERE cluster = $1 AND name = $2";
        let holder: Option<String> = self.value(sql, (self.cluster(), name)).await?;
        if let Some(holder) = holder.clone() {
            if holder == own_id {
                return Ok(true);
            }
            let store = self.clone();
            if self.read(move |db| Liveness::new(&store).is_alive(db, &holder)).await? {
                return Ok(false);
            }
        }
        let sql =
            "INSERT INTO duties VALUES ($1, $2, $3) ON CONFLICT (cluster, name) DO UPDATE SET owner = $3
            WHERE duties.owner = $4";
        self.change(sql, (self.cluster(), name, own_id, holder)).await
    }

    pub async fn give_up_duty(&self, name: &'static str) -> Result<()> {
        let sql = "DELETE FROM duties WHERE cluster = $1 AND name = $2 AND owner = $3";
        self.execute(sql, (self.cluster(), name, self.owner().await?)).await
    }
}
