//! Limits as the cluster file sets them, on a run, an agent, a workflow or a step.

use crate::data::time::Millis;
use serde::{Deserialize, Serialize};

/// The limits on a run or a task. `None` means that this level sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
    /// Working time, which passes only while a model or tool call is in flight.
    pub time: Option<Millis>,
    pub turns: Option<u64>,
    /// How many delegations deep the work may go.
    pub hops: Option<u64>,
    pub tasks: Option<u64>,
    pub parallel: Option<u64>,
    pub expiry: Expiry,
}

/// How long each kind of inbox item waits for a person. `None` means forever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expiry {
    pub approval: Option<Millis>,
    pub question: Option<Millis>,
    pub uncertain: Option<Millis>,
}

impl Limits {
    /// A run's limits: these, and the defaults for those that are unset.
    pub fn or_defaults(self) -> Limits {
        Limits {
            tokens: self.tokens.or(Some(2_000_000)),
            time: self.time.or(Some(Millis(3_600_000))),
            turns: self.turns.or(Some(30)),
            hops: self.hops.or(Some(3)),
            tasks: self.tasks.or(Some(1_000)),
            parallel: self.parallel.or(Some(16)),
            ..self
        }
    }

    /// Combines two sets of limits by taking the tighter value of each.
    pub(crate) fn tightened_by(self, other: Limits) -> Limits {
        fn least<T: PartialOrd + Copy>(a: Option<T>, b: Option<T>) -> Option<T> {
            match (a, b) {
                (Some(a), Some(b)) => Some(if a < b { a } else { b }),
                _ => a.or(b),
            }
        }
        Limits {
            tokens: least(self.tokens, other.tokens),
            cost: least(self.cost, other.cost),
            time: least(self.time, other.time),
            turns: least(self.turns, other.turns),
            hops: least(self.hops, other.hops),
            tasks: least(self.tasks, other.tasks),
            parallel: least(self.parallel, other.parallel),
            expiry: Expiry {
                approval: least(self.expiry.approval, other.expiry.approval),
                question: least(self.expiry.question, other.expiry.question),
                uncertain: least(self.expiry.uncertain, other.expiry.uncertain),
            },
        }
    }
}
