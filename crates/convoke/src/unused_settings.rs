//! Warns of settings that were given and have no effect.

use crate::output;
use convoke_spec::Cluster;
use std::path::Path;

/// These say where runs are stored and scheduled, which is settled before the cluster file and its `.env` are read.
const NOT_FROM_DOTENV: [&str; 3] = ["CONVOKE_STORE", "CONVOKE_STORE_KEY", "CONVOKE_TEMPORAL"];

pub(crate) fn warn_of_dotenv(cluster_file: &Path) {
    for name in convoke_spec::dotenv_names(cluster_file) {
        if NOT_FROM_DOTENV.contains(&name.as_str())
            && std::env::var_os(&name).is_none_or(|value| value.is_empty())
        {
            output::note(&format!(
                "warning: Convoke does not take {name} from `.env`. Set it in the environment of the command"
            ));
        }
    }
}

/// `model` is the value of `--model`.
pub(crate) fn warn_of_model(cluster: &Cluster, model: Option<&str>) {
    let provider_model = |name: &str| cluster.models.get(name).map(|model| &model.model);
    let agents = &cluster.definitions.agents;
    if let Some(model) = model
        && !agents.is_empty()
        && agents.values().all(|agent| provider_model(&agent.model) != provider_model("default"))
    {
        output::note(&format!(
            "warning: no agent runs on `--model {model}`: it replaces `default`, and every agent has a `model` of its \
             own. Remove that key from the agents that should use it"
        ));
    }
}
