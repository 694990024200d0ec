//! The definitions and tools that each run started with. They are stored with the run, so that it can be resumed
//! and replayed after the cluster file has changed.

use crate::db::{Db, required};
use crate::{Error, Result, Store, decode, encode};
use convoke_core::config::definition::Definitions;
use convoke_core::config::tool::Catalog;
use convoke_core::{RunId, digest};
use std::sync::Arc;

/// A cluster's definitions or a catalog of tools, as JSON with its hash. Runs with equal snapshots share one row.
#[derive(Clone, Debug)]
pub struct DefinitionSnapshot {
    hash: String,
    body: Arc<str>,
    /// The skills' packages that it refers to.
    packages: Arc<[DefinitionSnapshot]>,
}

impl DefinitionSnapshot {
    pub fn new(content: &impl serde::Serialize) -> DefinitionSnapshot {
        let body = encode(content);
        DefinitionSnapshot { hash: digest(body.as_bytes()), body: body.into(), packages: Arc::default() }
    }

    pub fn with_packages(definitions: &Definitions) -> DefinitionSnapshot {
        let packages = definitions.skills.values().filter_map(|skill| {
            let package = skill.package.clone()?;
            Some(DefinitionSnapshot { hash: package.hash, body: package.json?, packages: Arc::default() })
        });
        DefinitionSnapshot { packages: packages.collect(), ..DefinitionSnapshot::new(definitions) }
    }

    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// Stores the snapshot, unless it is already stored.
    pub(crate) fn save(&self, db: &Db) -> Result<()> {
        if db.value::<i64>("SELECT 1 FROM definitions WHERE hash = $1", [&self.hash])?.is_some() {
            return Ok(());
        }
        for package in self.packages.iter() {
            package.save(db)?;
            let sql = "INSERT INTO skill_packages VALUES ($1, $2) ON CONFLICT DO NOTHING";
            db.execute(sql, (&self.hash, &package.hash))?;
        }
        let sql = "INSERT INTO definitions VALUES ($1, $2) ON CONFLICT DO NOTHING";
        db.execute(sql, (&self.hash, &*self.body))
    }
}

impl Store {
    /// The definitions and the tools that the run began with.
    pub async fn definitions_of_run(&self, run: &RunId) -> Result<(Definitions, Catalog)> {
        let hashes =
            self.rows("SELECT definitions, catalog FROM runs WHERE id = $1", [run.to_string()]).await?.pop();
        let (definitions, catalog): (String, String) = required(hashes)?;
        Ok((self.stored_definitions(&definitions).await?, self.stored_definitions(&catalog).await?))
    }

    /// Loads the snapshot with this hash: `Definitions`, a `Catalog` or a `SkillPackage`.
    pub async fn stored_definitions<T: serde::de::DeserializeOwned>(&self, hash: &str) -> Result<T> {
        let body: String =
            required(self.value("SELECT body FROM definitions WHERE hash = $1", [hash.to_owned()]).await?)?;
        if digest(body.as_bytes()) != hash {
            return Err(Error::Damaged("a run's definitions do not match their hash".into()));
        }
        decode(&body)
    }
}
