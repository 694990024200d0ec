//! `skills.lock`: the commit that each git source stands at, so that every machine runs the same skills.

use crate::git::{Source, is_commit};
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::path::Path;

pub const FILE: &str = "skills.lock";
const VERSION: u32 = 1;
const USUAL_CLUSTER: &str = "cluster.yaml";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    version: u32,
    pub sources: Vec<Pin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub git: String,
    #[serde(rename = "ref")]
    pub reference: String,
    pub commit: String,
    /// The cluster file whose source it is, unless that is `cluster.yaml`. The files of a folder share one lock.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

impl Pin {
    pub fn is_of(&self, cluster: &str) -> bool {
        self.file.as_deref().unwrap_or(USUAL_CLUSTER) == cluster
    }

    fn holds(&self, source: &Source) -> bool {
        self.git == source.public_url() && self.reference == source.reference
    }
}

impl Lock {
    /// Empty if there is no such file.
    pub fn read(path: &Path) -> Result<Lock, String> {
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Lock::default()),
            bytes => bytes.map_err(|error| error.to_string())?,
        };
        let lock: Lock =
            serde_json::from_str(&convoke_core::text::decode(&bytes)?).map_err(|error| error.to_string())?;
        match lock.sources.iter().find(|pin| !is_commit(&pin.commit)) {
            _ if lock.version > VERSION => {
                Err(format!("it has version {}, which needs a newer Convoke", lock.version))
            }
            Some(pin) => Err(format!("the entry for {} names no commit", pin.git)),
            None => Ok(lock),
        }
    }

    /// A cluster file that is new or renamed starts from another's pin.
    pub fn commit(&self, cluster: &str, source: &Source) -> Option<&str> {
        let pins = self.sources.iter().filter(|pin| pin.holds(source));
        pins.min_by_key(|pin| !pin.is_of(cluster)).map(|pin| pin.commit.as_str())
    }

    pub fn without(&self, cluster: &str) -> Lock {
        Lock { sources: self.sources.iter().filter(|pin| !pin.is_of(cluster)).cloned().collect(), ..*self }
    }

    pub fn pin(&mut self, cluster: &str, source: &Source, commit: String) {
        self.version = VERSION;
        if !self.sources.iter().any(|pin| pin.is_of(cluster) && pin.holds(source)) {
            let file = (cluster != USUAL_CLUSTER).then(|| cluster.into());
            self.sources.push(Pin {
                git: source.public_url(),
                reference: source.reference.clone(),
                commit,
                file,
            });
            self.sources.sort_by(|a, b| a.file.cmp(&b.file));
        }
    }

    /// Whole or not at all.
    pub fn write(&self, path: &Path) -> std::io::Result<()> {
        let draft = path.with_extension(format!("lock.{}", std::process::id()));
        writeln!(std::fs::File::create(&draft)?, "{}", serde_json::to_string_pretty(self)?)?;
        std::fs::rename(draft, path)
    }
}
