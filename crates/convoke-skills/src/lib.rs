//! Finds, reads and lints Agent Skills. This crate is internal to Convoke, and nothing here is a stable API.
//!
//! A skill is a folder with a `SKILL.md`. `search` finds such folders, on disk or in a checkout that `git`
//! has fetched at the commit that `lock` pins. Each becomes a `DiscoveredSkill`, and a [`SkillCatalog`] holds
//! them by name.

mod catalog;
mod declared;
mod error;
mod frontmatter;
pub mod git;
pub mod lint;
mod location;
pub mod lock;
mod package;
mod search;
mod skill;

pub use crate::catalog::SkillCatalog;
pub use crate::error::SkillError;
pub use crate::location::{ReadError, SkillFolder};
pub use crate::search::{SearchResult, SymlinkPolicy, find_skills, starter_skills};
pub use crate::skill::{DiscoveredSkill, SkillProblem};
