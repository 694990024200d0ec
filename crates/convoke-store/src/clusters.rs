//! Which cluster a handle is for. Several clusters may share a store, and each acts only on its own runs.
//!
//! A cluster is known by its file's name, so its folder can move and its file can be copied to other machines.
//! In a store that is not beside the file, files of one name from different projects may meet. There the `name`
//! in the file tells them apart too, unless it is the same file on the same machine whose `name` was edited.
//! A file with no `name` joins a cluster there only from a folder that the cluster has used, or with the same content.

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

const CONTENT_PREFIX: &str = "sha256 ";
const GIVE_RUN: &str = "UPDATE runs SET cluster = ?1 WHERE id = ?2 AND cluster = ''";

/// A cluster file as a process found it. The `clusters` table has a row for each of its `places`.
#[derive(Clone)]
struct Sighting {
    file: String,
    name: Option<String>,
    /// Its machine and folder. A file with no `name`, away from its store, also has the hash of its content here.
    places: Vec<String>,
    is_beside_store: bool,
}

impl Store {
    /// A handle for the cluster in `file`. `name` is the one that the file itself gives: empty if it gives none,
    /// and `None` if the file cannot be read.
    pub async fn for_cluster(&self, file: &Path, name: Option<&str>) -> Result<Store> {
        let real = |path: &Path| std::path::absolute(path).and_then(|path| path.canonicalize()).ok();
        let folder = real(&std::path::absolute(file)?.with_file_name(""));
        let is_beside =
            !self.is_postgres() && real(self.folder()).as_deref().and_then(Path::parent) == folder.as_deref();
        // A link may be pointed at one file after another.
        let target = real(file);
        let file = target.as_deref().unwrap_or(file);
        let host = whoami::hostname().unwrap_or_default();
        let mut places = vec![format!("{host}:{}", folder.unwrap_or_default().display())];
        if name == Some("") && !is_beside {
            places.push(format!("{CONTENT_PREFIX}{}", convoke_core::digest(&std::fs::read(file)?)));
        }
        let file = if file.extension().is_some_and(|it| it == "yml") {
            file.with_extension("yaml")
        } else {
            file.into()
        };
        let seen = Sighting {
            file: file.file_name().unwrap_or_default().to_string_lossy().into(),
            name: name.map(Into::into),
            places,
            is_beside_store: is_beside,
        };
        let looked_for = seen.clone();
        let (id, new_places) = self.read(move |db| identify(db, &looked_for)).await?;
        for place in new_places {
            let sql = "INSERT INTO clusters VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
            match self.change(sql, (seen.file.clone(), seen.name.clone(), place, id.clone())).await {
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

    /// A handle that does not take a run that belongs to no cluster yet, since it may be another file's.
    pub fn beside_other_files(self) -> Store {
        Store { has_rivals: true, ..self }
    }

    pub async fn has_runs_of_no_cluster(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM runs WHERE ended_at IS NULL AND cluster = '' LIMIT 1";
        Ok(self.value::<i64>(sql, ()).await?.is_some())
    }

    /// As [`Store::find`], for a person who is about to work on the run. If it belongs to no cluster yet, it becomes
    /// this one's.
    pub async fn find_own(&self, name: &str) -> Result<RunId> {
        let run = self.find(name).await?;
        if self.has_rivals {
            self.change(GIVE_RUN, (self.cluster(), run.to_string())).await?;
        }
        self.check_own(&run).await.map(|()| run)
    }

    /// A handle for one cluster: this handle's own, or else the only one that the store has.
    pub async fn for_one_cluster(&self) -> Result<Store> {
        if !self.cluster.is_empty() {
            return Ok(self.clone());
        }
        let known =
            self.read(|db| db.values::<String>("SELECT DISTINCT id FROM clusters ORDER BY id", ())).await?;
        match &known[..] {
            [] => Ok(self.clone()),
            [only] => Ok(Store { cluster: only.as_str().into(), ..self.clone() }),
            _ => {
                Err(Error::Refused(format!("the store serves {}. Name one's file with `-f`", listed(known))))
            }
        }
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

    /// Makes all that belongs to the cluster `other` this one's or, if that is empty, all that belongs to none.
    /// Returns how many runs that is.
    pub async fn adopt(&self, other: &str) -> Result<i64> {
        let ids = (self.cluster(), other.to_owned());
        self.write(move |db| {
            db.take_turn()?;
            let others: Vec<String> =
                db.values("SELECT DISTINCT id FROM clusters WHERE id != ?1 ORDER BY id", [&ids.0])?;
            if !ids.1.is_empty() && !others.contains(&ids.1) {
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
            // The store's first token is every cluster's.
            let tokens = (!ids.1.is_empty()).then_some("tokens");
            for table in ["runs", "signals", "memories", "triggers"].into_iter().chain(tokens) {
                db.execute(&format!("UPDATE {table} SET cluster = ?1 WHERE cluster = ?2"), &ids)?;
            }
            db.execute("DELETE FROM clusters WHERE id = ?1", [&ids.1])?;
            Ok(runs)
        })
        .await
    }
}

/// The cluster's id, and those of the file's places that the store has yet to record.
fn identify(db: &Db, seen: &Sighting) -> Result<(String, Vec<String>)> {
    let sql = "SELECT name, place, id FROM clusters WHERE file = ?1 ORDER BY name";
    let known: Vec<(String, String, String)> = db.rows(sql, [&seen.file])?;
    let mut new_places = Vec::new();
    if let Some(own_name) = &seen.name {
        new_places.clone_from(&seen.places);
        new_places.retain(|own| !known.iter().any(|(name, place, _)| name == own_name && place == own));
    }
    let name_tells = seen.is_beside_store || seen.name.as_ref().is_some_and(|name| !name.is_empty());
    let by_name = known.iter().find(|(name, ..)| name_tells && Some(name) == seen.name.as_ref());
    let by_place = seen.places.iter().find_map(|own| known.iter().find(|(_, place, _)| place == own));
    if let Some((.., id)) = by_name.or(by_place) {
        return Ok((id.clone(), new_places));
    }
    let file = &seen.file;
    let id = match seen.name.as_deref() {
        _ if seen.is_beside_store => file.clone(),
        None if !known.is_empty() => {
            return Err(Error::Refused(format!(
                "{file} cannot be read, so it does not say which of the store's clusters it is. Run `convoke check`, \
                 and fix it"
            )));
        }
        Some("") if known.iter().any(|(.., id)| id == file) => {
            return Err(Error::Refused(format!(
                "the store already serves a different {file} from another folder or machine, and this one has no \
                 `name` to tell them apart. Give it a `name`. If both are one cluster, then run \
                 `convoke store adopt {file}`"
            )));
        }
        None | Some("") => file.clone(),
        Some(name) => format!("{file}:{name}"),
    };
    Ok((id, new_places))
}

/// A run of store format 1 belongs to the first cluster that works on it, unless that would be a guess.
pub(crate) fn settle_cluster(db: &Db, store: &Store, run: &RunId) -> Result<()> {
    if store.has_rivals
        && db.value("SELECT cluster = '' FROM runs WHERE id = ?1", [run.as_str()])? == Some(true)
    {
        return Err(Error::Refused(format!(
            "run {run} does not say which of this folder's cluster files began it. Run `convoke resume {run} -f FILE`, \
             or give all such runs to one file with `convoke store adopt -f FILE`"
        )));
    }
    db.execute(GIVE_RUN, (&*store.cluster, run.as_str()))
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
