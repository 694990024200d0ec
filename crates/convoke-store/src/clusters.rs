//! Keeping apart the clusters that share a store. A [`Store`] handle is for one cluster, and acts only on its
//! runs.
//!
//! A cluster is identified by its file's name, so its folder can move and its file can be copied to other
//! machines.
//!
//! If the store is not next to the file, files of the same name from different projects may share it. The
//! `name` key in the file then tells them apart, and an edited `name` keeps its cluster only if no other folder or
//! machine has used that cluster. A file with no `name` joins a known cluster only from a folder that the cluster
//! has used, or with the same content.

use crate::db::{Db, Joined, Params};
use crate::error::unknown_run;
use crate::{Error, Result, Store};
use convoke_core::RunId;
use convoke_core::data::text::listed;
use std::path::Path;
use std::sync::Arc;

/// The SQL condition that a row belongs to the cluster in `$1`. An empty id on either side matches any cluster.
macro_rules! in_cluster {
    () => {
        "($1 = '' OR cluster IN ('', $1))"
    };
}
pub(crate) use in_cluster;

/// The SQL condition that an [`Access`] may see a run. `$1` to `$5` must be [`Access::params`].
macro_rules! accessible {
    () => {
        concat!(
            $crate::clusters::in_cluster!(),
            " AND ($2 IS NULL OR caller = $2) AND ($3 IS NULL OR instr($3, '\"' || target || '\"'))",
            " AND ($4 IS NULL OR matches_any($4, caller)) AND ($5 IS NULL OR user_name = $5)"
        )
    };
}
pub(crate) use accessible;

/// A condition on `runs` that leaves out those of test cases, whose callers start with `TEST_CALLER_PREFIX`.
macro_rules! is_real {
    () => {
        "(caller NOT LIKE 'test case %')"
    };
}
pub(crate) use is_real;

/// Which of a cluster's runs someone may see. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// Only the runs of these callers, which are names or patterns.
    pub callers: Option<Vec<String>>,
    /// Only the runs of the caller of exactly this name.
    pub caller: Option<String>,
    /// Only the runs of this user.
    pub user: Option<String>,
    /// Only the runs that were addressed to these agents and workflows.
    pub targets: Option<Vec<String>>,
}

impl Access {
    pub fn of_caller(caller: &str) -> Access {
        Access { caller: Some(caller.into()), ..Access::default() }
    }

    /// The parameters of `accessible!`, followed by the query's own.
    pub(crate) fn params<P: Params>(&self, store: &Store, own: P) -> Joined<AccessParams, P> {
        self.params_in(store.cluster(), own)
    }

    pub(crate) fn params_in<P: Params>(&self, cluster: String, own: P) -> Joined<AccessParams, P> {
        let targets = self.targets.as_ref().map(crate::encode);
        let callers = self.callers.as_ref().map(crate::encode);
        Joined((cluster, self.caller.clone(), targets, callers, self.user.clone()), own)
    }
}

/// See [`Access::params`].
type AccessParams = (String, Option<String>, Option<String>, Option<String>, Option<String>);

const CONTENT_PREFIX: &str = "sha256 ";
/// Whether the run `$1` dates from store format 1, which did not record clusters, and has not been claimed since.
const HAS_NO_CLUSTER: &str = "SELECT cluster = '' FROM runs WHERE id = $1";
/// Gives the run `$2` to the cluster `$1`, if it belongs to none.
const ASSIGN_CLUSTER: &str = "UPDATE runs SET cluster = $1 WHERE id = $2 AND cluster = ''";

/// What identifies a cluster file. The `clusters` table has a row for each of its `locations`.
#[derive(Clone)]
struct ClusterFile {
    /// The file's name, without its folder.
    file: String,
    /// Its `name` key, as given to [`Store::for_cluster`].
    name: Option<String>,
    /// Its machine and folder. If it has no `name` and is not next to its store, the hash of its content too.
    locations: Vec<String>,
    is_beside_store: bool,
}

impl ClusterFile {
    fn inspect(store: &Store, file: &Path, name: Option<&str>) -> Result<ClusterFile> {
        let resolve = |path: &Path| std::path::absolute(path).and_then(|path| path.canonicalize()).ok();
        let folder = resolve(&std::path::absolute(file)?.with_file_name(""));
        let is_beside_store = !store.is_postgres()
            && resolve(store.folder()).as_deref().and_then(Path::parent) == folder.as_deref();
        // A symlink counts as its target, because it may be pointed at one file after another.
        let mut file = resolve(file).unwrap_or_else(|| file.to_owned());
        let host = whoami::hostname().unwrap_or_default();
        let mut locations = vec![format!("{host}:{}", folder.unwrap_or_default().display())];
        if name == Some("") && !is_beside_store {
            locations.push(format!("{CONTENT_PREFIX}{}", convoke_core::digest(&std::fs::read(&file)?)));
        }
        if file.extension().is_some_and(|extension| extension == "yml") {
            file.set_extension("yaml");
        }
        Ok(ClusterFile {
            file: file.file_name().unwrap_or_default().to_string_lossy().into(),
            name: name.map(Into::into),
            locations,
            is_beside_store,
        })
    }
}

impl Store {
    /// Returns a handle for the cluster in `file`. `name` is the file's `name` key: empty if it has none, and
    /// `None` if the file cannot be read.
    pub async fn for_cluster(&self, file: &Path, name: Option<&str>) -> Result<Store> {
        let cluster_file = ClusterFile::inspect(self, file, name)?;
        let looked_for = cluster_file.clone();
        let (id, new_locations) = self.read(move |db| identify(db, &looked_for)).await?;
        if !new_locations.is_empty() {
            let id = id.clone();
            let record = move |db: &Db| {
                let sql = "INSERT INTO clusters VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
                for location in &new_locations {
                    db.execute(sql, (&cluster_file.file, &cluster_file.name, location, &id))?;
                }
                Ok(())
            };
            match self.write(record).await {
                // A store that cannot be written can still be read. The next write reports it.
                Ok(()) | Err(Error::Full(_) | Error::Unusable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Store { cluster: id.into(), ..self.clone() })
    }

    /// A handle that reaches every cluster's runs, and whose own rows belong to every cluster.
    pub fn for_all_clusters(&self) -> Store {
        Store { cluster: "".into(), ..self.clone() }
    }

    /// Returns a handle that asks `has_sibling_files` before it claims a run that belongs to no cluster yet. If the
    /// cluster file shares its folder with others, one of those may have started the run, so the claim is refused.
    pub fn with_sibling_check(self, has_sibling_files: impl Fn() -> bool + Send + Sync + 'static) -> Store {
        Store { has_sibling_files: Arc::new(has_sibling_files), ..self }
    }

    /// As [`Store::find`], for a person who is about to work on the run.
    pub async fn find_own(&self, name: &str) -> Result<RunId> {
        let run = self.find(name).await?;
        self.adopt_named_run(&run).await?;
        self.check_own(&run).await?;
        Ok(run)
    }

    /// Lets this cluster claim a run that belongs to none yet, despite sibling files, since a person has named it.
    pub async fn adopt_named_run(&self, run: &RunId) -> Result<()> {
        let has_no_cluster = self.value(HAS_NO_CLUSTER, [run.to_string()]).await? == Some(true);
        if has_no_cluster && (self.has_sibling_files)() {
            self.change(ASSIGN_CLUSTER, (self.cluster(), run.to_string())).await?;
        }
        Ok(())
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

    /// The cluster's id. It is empty if the handle is for all clusters.
    pub fn cluster(&self) -> String {
        self.cluster.to_string()
    }

    /// Refuses a run that belongs to another cluster.
    pub async fn check_own(&self, run: &RunId) -> Result<()> {
        let cluster = self.cluster();
        let run = run.clone();
        self.read(move |db| check_own(db, &cluster, &run)).await
    }

    /// The other clusters that have unfinished runs here, each with how many.
    pub async fn other_clusters(&self) -> Result<Vec<(String, i64)>> {
        // Counting reads every unfinished run, and most stores have only one cluster.
        if self
            .value::<i64>("SELECT 1 FROM clusters WHERE id != $1 LIMIT 1", [self.cluster()])
            .await?
            .is_none()
        {
            return Ok(Vec::new());
        }
        let sql = concat!(
            "SELECT cluster, count(*) FROM runs WHERE ended_at IS NULL AND NOT ",
            in_cluster!(),
            " GROUP BY cluster ORDER BY cluster"
        );
        self.rows(sql, [self.cluster()]).await
    }

    /// Takes over everything that belongs to the cluster `other` or, if `other` is empty, to no cluster.
    /// Returns the number of runs that were taken over.
    pub async fn adopt(&self, other: &str) -> Result<i64> {
        let own = self.cluster();
        let other = other.to_owned();
        self.write(move |db| {
            db.lock_across_runs()?;
            let others: Vec<String> =
                db.values("SELECT DISTINCT id FROM clusters WHERE id != $1 ORDER BY id", [&own])?;
            if !other.is_empty() && !others.contains(&other) {
                let refusal =
                    format!("the store has no other cluster `{other}`. Its others: {}", listed(others));
                return Err(Error::Refused(refusal));
            }
            let runs = db.value("SELECT count(*) FROM runs WHERE cluster = $1", [&other])?.unwrap_or(0);
            // Where both clusters have the same key, fact or trigger, this cluster's wins.
            for sql in [
                "UPDATE runs SET key = NULL WHERE cluster = $2
                    AND (caller, key) IN (SELECT caller, key FROM runs WHERE cluster = $1)",
                "UPDATE signals SET key = NULL WHERE cluster = $2
                    AND (caller, key) IN (SELECT caller, key FROM signals WHERE cluster = $1)",
                "DELETE FROM memory_terms WHERE rowid IN (SELECT id FROM memories WHERE cluster = $2
                    AND (caller, memory, text) IN (SELECT caller, memory, text FROM memories WHERE cluster = $1))",
                "DELETE FROM memories WHERE cluster = $2
                    AND (caller, memory, text) IN (SELECT caller, memory, text FROM memories WHERE cluster = $1)",
                "DELETE FROM triggers WHERE cluster = $2 AND name IN (SELECT name FROM triggers WHERE cluster = $1)",
            ] {
                db.execute(sql, (&own, &other))?;
            }
            let mut tables = vec!["runs", "signals", "memories", "triggers"];
            // A token of no cluster, such as the store's first, must stay valid for every cluster.
            if !other.is_empty() {
                tables.push("tokens");
            }
            for table in tables {
                db.execute(&format!("UPDATE {table} SET cluster = $1 WHERE cluster = $2"), (&own, &other))?;
            }
            db.execute("DELETE FROM clusters WHERE id = $1", [&other])?;
            Ok(runs)
        })
        .await
    }
}

/// A row of the `clusters` table: a `name`, a location that used it, and the cluster's id.
type KnownFile = (String, String, String);

/// Returns the id of the file's cluster, and the file's locations that the store has not recorded yet.
fn identify(db: &Db, cluster_file: &ClusterFile) -> Result<(String, Vec<String>)> {
    let sql = "SELECT name, place, id FROM clusters WHERE file = $1 ORDER BY name";
    let known: Vec<KnownFile> = db.rows(sql, [&cluster_file.file])?;
    let mut new_locations = Vec::new();
    if let Some(own_name) = &cluster_file.name {
        new_locations.clone_from(&cluster_file.locations);
        new_locations
            .retain(|own| !known.iter().any(|(name, location, _)| name == own_name && location == own));
    }
    let name_identifies =
        cluster_file.is_beside_store || cluster_file.name.as_ref().is_some_and(|name| !name.is_empty());
    let by_name = known.iter().find(|(name, ..)| name_identifies && Some(name) == cluster_file.name.as_ref());
    if let Some((.., id)) = by_name.or_else(|| find_by_location(&known, cluster_file)) {
        return Ok((id.clone(), new_locations));
    }
    let file = &cluster_file.file;
    let id = match cluster_file.name.as_deref() {
        _ if cluster_file.is_beside_store => file.clone(),
        None if !known.is_empty() => {
            return Err(Error::Refused(format!(
                "{file} cannot be read, so it does not say which of the store's clusters it is. Run `convoke check`, \
                 and fix it"
            )));
        }
        Some("") if known.iter().any(|(.., id)| id == file) => {
            return Err(Error::Refused(format!(
                "the store already serves a different {file} from another folder or machine, and this one has no \
                 `name` to tell them apart. If it is another project, give it a `name` of its own. If both are one \
                 cluster, give every copy the same `name`, and if its runs are then missing, run \
                 `convoke store adopt {file}`"
            )));
        }
        None | Some("") => file.clone(),
        Some(name) => format!("{file}:{name}"),
    };
    Ok((id, new_locations))
}

/// Finds the cluster that the file belonged to when it was used from the same location.
fn find_by_location<'a>(known: &'a [KnownFile], cluster_file: &ClusterFile) -> Option<&'a KnownFile> {
    let mut used_here = cluster_file
        .locations
        .iter()
        .flat_map(|own| known.iter().filter(move |(_, location, _)| location == own));
    if cluster_file.is_beside_store {
        return used_here.next();
    }
    let Some(own_name) = &cluster_file.name else {
        // An unreadable file cannot say which of its folder's clusters it is now.
        let first = used_here.next()?;
        return used_here.all(|(.., id)| *id == first.2).then_some(first);
    };
    // A copy that is given a new name must not keep the runs of its original.
    let is_used_elsewhere = |cluster: &str| {
        known.iter().any(|(_, location, id)| {
            id == cluster
                && !location.starts_with(CONTENT_PREFIX)
                && !cluster_file.locations.contains(location)
        })
    };
    let same_name = used_here.clone().find(|(name, ..)| name == own_name);
    same_name.or_else(|| used_here.find(|(.., id)| !is_used_elsewhere(id)))
}

/// Gives a run of store format 1 to the first cluster that works on it. Refused if a sibling file may have
/// started it.
pub(crate) fn assign_cluster(db: &Db, store: &Store, run: &RunId) -> Result<()> {
    if db.value(HAS_NO_CLUSTER, [run.as_str()])? != Some(true) {
        return Ok(());
    }
    if (store.has_sibling_files)() {
        return Err(Error::Refused(format!(
            "run {run} does not say which of this folder's cluster files began it. Run `convoke resume {run} -f FILE`, \
             or give all such runs to one file with `convoke store adopt -f FILE`"
        )));
    }
    db.execute(ASSIGN_CLUSTER, (&*store.cluster, run.as_str()))
}

pub(crate) fn check_own(db: &Db, cluster: &str, run: &RunId) -> Result<()> {
    let sql = concat!("SELECT cluster, ", in_cluster!(), " FROM runs WHERE id = $2");
    match db.row::<(String, bool)>(sql, (cluster, run.as_str()))?.ok_or_else(|| unknown_run(run.as_str()))? {
        (_, true) => Ok(()),
        (other, false) => Err(Error::Refused(format!(
            "run {run} belongs to the cluster `{other}`, and this is `{cluster}`. Name its file with `-f`. \
             If that file has become this one, run `convoke store adopt {other}`"
        ))),
    }
}
