//! What a chat channel has received and what it owes, so that a crash loses neither.

use crate::{Result, Store, decode, encode, now};
use convoke_core::{Millis, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::marker::PhantomData;

const INSERT: &str = "INSERT INTO channel_records VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";

/// One channel's records of one kind, each under an id.
pub struct ChannelRecords<T> {
    store: Store,
    channel: String,
    kind: &'static str,
    record: PhantomData<fn() -> T>,
}

/// A record that is not done.
pub struct OpenRecord<T> {
    pub id: String,
    pub added: Time,
    pub value: T,
}

impl Store {
    pub fn channel_records<T>(&self, channel: &str, kind: &'static str) -> ChannelRecords<T> {
        ChannelRecords { store: self.clone(), channel: channel.into(), kind, record: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> ChannelRecords<T> {
    /// Returns false if the id is known, even as one that is done.
    pub async fn add(&self, id: &str, value: &T) -> Result<bool> {
        self.store.change(INSERT, self.row(id, Some(value))).await
    }

    /// Records only the id. Returns false if it is known.
    pub async fn add_as_done(&self, id: &str) -> Result<bool> {
        self.store.change(INSERT, self.row(id, None)).await
    }

    /// Adds or replaces a record.
    pub async fn set(&self, id: &str, value: &T) -> Result<()> {
        let sql = "INSERT INTO channel_records VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (cluster, channel, kind, id) DO UPDATE SET body = $6";
        self.store.execute(sql, self.row(id, Some(value))).await
    }

    pub async fn get(&self, id: &str) -> Result<Option<T>> {
        let sql =
            "SELECT body FROM channel_records WHERE cluster = $1 AND channel = $2 AND kind = $3 AND id = $4";
        let body: Option<Option<String>> = self.store.value(sql, self.row(id, None)).await?;
        body.flatten().as_deref().map(decode).transpose()
    }

    /// Marks a record as done, and removes its content.
    pub async fn close(&self, id: &str) -> Result<()> {
        self.close_at(id, now()).await
    }

    /// The oldest comes first.
    pub async fn open(&self) -> Result<Vec<OpenRecord<T>>> {
        let sql =
            "SELECT id, time, body FROM channel_records WHERE cluster = $1 AND channel = $2 AND kind = $3
            AND body IS NOT NULL ORDER BY time, id";
        let rows: Vec<(String, i64, String)> = self.store.rows(sql, self.row("", None)).await?;
        rows.into_iter()
            .map(|(id, time, body)| Ok(OpenRecord { id, added: Time(time), value: decode(&body)? }))
            .collect()
    }

    /// Marks a record as done at this time. For a run's record, that is when the run ended.
    pub async fn close_at(&self, id: &str, time: Time) -> Result<()> {
        let sql = "UPDATE channel_records SET body = NULL, time = $5 WHERE cluster = $1 AND channel = $2 AND kind = $3 AND id = $4";
        self.store
            .execute(sql, (self.store.cluster(), self.channel.clone(), self.kind, id.to_owned(), time.0))
            .await
    }

    /// The runs that have been retried since their records were closed with [`Self::close_at`].
    pub async fn retried_runs(&self) -> Result<Vec<String>> {
        let sql = "SELECT own.id FROM channel_records own JOIN runs ON runs.id = own.id
            WHERE own.cluster = $1 AND channel = $2 AND kind = $3 AND body IS NULL AND coalesce(ended_at, 0) != own.time";
        let params = (self.store.cluster(), self.channel.clone(), self.kind);
        self.store.read(move |db| db.values(sql, &params)).await
    }

    /// Forgets the records that have been done for this long.
    pub async fn forget_done(&self, age: Millis) -> Result<()> {
        let sql = "DELETE FROM channel_records WHERE cluster = $1 AND channel = $2 AND kind = $3 AND body IS NULL AND time < $4";
        self.store
            .execute(sql, (self.store.cluster(), self.channel.clone(), self.kind, (now() - age).0))
            .await
    }

    fn row(
        &self,
        id: &str,
        value: Option<&T>,
    ) -> (String, String, &'static str, String, i64, Option<String>) {
        (self.store.cluster(), self.channel.clone(), self.kind, id.into(), now().0, value.map(encode))
    }
}
