//! Which cluster a handle is for. Several clusters may share a store, and each acts only on its own runs.
//!
//! A cluster is known by its file's name, so its folder can move and its file can be copied to other machines.
//! In a store that is not beside the file, files of one name from different projects may meet. There the `name`
//! in the file tells them apart too, unless it is the same file on the same machine whose `name` was edited.

use crate::db::Db;
use crate::error::no_run;
use crate::{Error, Result, Store};
use convoke_core::RunId;
use convoke_core::text::listed;
use std::path::Path;

/// The condition that a row belongs to the cluster in parameter 1. An empty cluster on either side is any.
macro_rules! in_cluster {
    () => {
        "(?1 = '' OR cluster IN ('', ?1))"
    };
}
pub(crate) use in_cluster;

/// The condition that a run is one of [`Access::params`], which are parameters 1 to 3.
macro_rules! accessible {
    () => {
        concat!(
            $crate::clusters::in_cluster!(),
            " AND (?2 IS NULL OR caller = ?2) AND (?3 IS NULL OR instr(?3, '\"' || target || '\"'))"
        )
    };
}
pub(crate) use accessible;

/// Which of a cluster's runs someone may see. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub caller: Option<String>,
    /// The agents and workflows that the runs were addressed to.
    pub targets: Option<Vec<String>>,
}

impl Access {
    pub fn of_caller(caller: &str) -> Access {
        Access { caller: Some(caller.into()), targets: None }
    }

    pub(crate) fn params(&self, store: &Store) -> (String, Option<String>, Option<String>) {
        (store.cluster(), self.caller.clone(), self.targets.as_ref().map(crate::encode))
    }
}

/// A row of `clusters`, without its id.
#[derive(Clone)]
struct Sighting {
    file: String,
    name: String,
    place: String,
}

impl Store {
    /// A handle for the cluster in `file`. `name` is the one that the file itself gives.
    pub async fn for_cluster(&self, file: &Path, name: Option<&str>) -> Result<Store> {
        let real = |path: &Path| std::path::absolute(path).and_then(|path| path.canonicalize()).ok();
        let folder = real(&std::path::absolute(file)?.with_file_name(""));
        let is_beside =
            !self.is_postgres() && real(self.folder()).as_deref().and_then(Path::parent) == folder.as_deref();
        let file = if file.extension().is_some_and(|it| it == "yml") {
            file.with_extension("yaml")
        } else {
            file.into()
        };
        let seen = Sighting {
            file: file.file_name().unwrap_or_default().to_string_lossy().into(),
            name: name.unwrap_or_default().into(),
            place: format!(
                "{}:{}",
                whoami::hostname().unwrap_or_default(),
                folder.unwrap_or_default().display()
            ),
        };
        let looked_for = seen.clone();
        let (id, is_recorded) = self.read(move |db| identify(db, &looked_for, is_beside)).await?;
        if !is_recorded {
            let sql = "INSERT INTO clusters VALUES (?1, ?2, ?3, ?4) ON CONFLICT (file, name) DO UPDATE SET place = ?3";
            match self.change(sql, (seen.file, seen.name, seen.place, id.clone())).await {
                // A store that cannot be written can still be read. The next write reports it.
                Ok(_) | Err(Error::Full(_) | Error::Unusable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Store { cluster: id.into(), ..self.clone() })
    }

    /// A handle that reaches every cluster's runs, and whose own rows belong to every cluster.
    pub fn for_all_clusters(&self) -> Store {
        Store { cluster: "".into(), ..self.clone() }
    }

    /// Empty for a handle that is for all clusters.
    pub fn cluster(&self) -> String {
        self.cluster.to_string()
    }

    /// Refuses a run that belongs to another cluster.
    pub async fn check_own(&self, run: &RunId) -> Result<()> {
        let (cluster, run) = (self.cluster(), run.clone());
        self.read(move |db| check_own(db, &cluster, &run)).await
    }

    /// The other clusters that have unfinished runs here, each with how many.
    pub async fn other_clusters(&self) -> Result<Vec<(String, i64)>> {
        let sql = concat!(
            "SELECT cluster, count(*) FROM runs WHERE ended_at IS NULL AND NOT ",
            in_cluster!(),
            " GROUP BY cluster ORDER BY cluster"
        );
        self.rows(sql, [self.cluster()]).await
    }

    /// Makes all that belongs to the cluster `other` this one's. Returns how many runs that is.
    pub async fn adopt(&self, other: &str) -> Result<i64> {
        let ids = (self.cluster(), other.to_owned());
        self.write(move |db| {
            db.take_turn()?;
            let others: Vec<String> =
                db.values("SELECT DISTINCT id FROM clusters WHERE id != ?1 ORDER BY id", [&ids.0])?;
            if !others.contains(&ids.1) {
                let refusal =
                    format!("the store has no other cluster `{}`. Its others: {}", ids.1, listed(others));
                return Err(Error::Refused(refusal));
            }
            let runs = db.value("SELECT count(*) FROM runs WHERE cluster = ?1", [&ids.1])?.unwrap_or(0);
            // Where both have a key, a fact or a trigger, this cluster's stays.
            for sql in [
                "UPDATE runs SET key = NULL WHERE cluster = ?2
                    AND (caller, key) IN (SELECT caller, key FROM runs WHERE cluster = ?1)",
                "UPDATE signals SET key = NULL WHERE cluster = ?2
                    AND (caller, key) IN (SELECT caller, key FROM signals WHERE cluster = ?1)",
                "DELETE FROM memory_terms WHERE rowid IN (SELECT id FROM memories WHERE cluster = ?2
                    AND (caller, memory, text) IN (SELECT caller, memory, text FROM memories WHERE cluster = ?1))",
                "DELETE FROM memories WHERE cluster = ?2
                    AND (caller, memory, text) IN (SELECT caller, memory, text FROM memories WHERE cluster = ?1)",
                "DELETE FROM triggers WHERE cluster = ?2 AND name IN (SELECT name FROM triggers WHERE cluster = ?1)",
            ] {
                db.execute(sql, &ids)?;
            }
            for table in ["runs", "signals", "memories", "triggers", "tokens"] {
                db.execute(&format!("UPDATE {table} SET cluster = ?1 WHERE cluster = ?2"), &ids)?;
            }
            db.execute("DELETE FROM clusters WHERE id = ?1", [&ids.1])?;
            Ok(runs)
        })
        .await
    }
}

/// The cluster's id, and whether the store already has exactly this row.
fn identify(db: &Db, seen: &Sighting, is_beside: bool) -> Result<(String, bool)> {
    let sql = "SELECT name, place, id FROM clusters WHERE file = ?1 ORDER BY name";
    let known: Vec<(String, String, String)> = db.rows(sql, [&seen.file])?;
    if let Some((_, place, id)) = known.iter().find(|(name, ..)| *name == seen.name) {
        return Ok((id.clone(), *place == seen.place));
    }
    let id = match known.into_iter().find(|(_, place, _)| is_beside || *place == seen.place) {
        Some((.., id)) => id,
        None if seen.name.is_empty() || is_beside => seen.file.clone(),
        None => format!("{}:{}", seen.file, seen.name),
    };
    Ok((id, false))
}

pub(crate) fn check_own(db: &Db, cluster: &str, run: &RunId) -> Result<()> {
    let sql = concat!("SELECT cluster, ", in_cluster!(), " FROM runs WHERE id = ?2");
    match db.row::<(String, bool)>(sql, (cluster, run.as_str()))?.ok_or_else(|| no_run(run.as_str()))? {
        (_, true) => Ok(()),
        (other, false) => Err(Error::Refused(format!(
            "run {run} belongs to the cluster `{other}`, and this is `{cluster}`. Name its file with `-f`. \
             If that file has become this one, run `convoke store adopt {other}`"
        ))),
    }
}
