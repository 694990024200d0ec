//! Checks the models, MCP servers, remote agents and skills of a cluster, for `check`, `doctor` and a server's health
//! probes. Each finding says what works, or how to fix what does not.

use crate::Runtime;
use crate::preflight::list_tools;
use crate::store_location::{StoreLocation, mcp_servers};
use convoke_a2a::{AddressProbe, RemoteAgent};
use convoke_core::config::provider::Wire;
use convoke_core::config::tool::Catalog;
use convoke_mcp::Servers;
use convoke_models::Models;
use convoke_spec::{Cluster, DiagnosticReport};
use futures::future::{BoxFuture, join_all};

/// The result of checking one dependency.
#[derive(Clone, PartialEq)]
pub struct Finding {
    /// What was checked, as it is shown to the user. It is one of the constants below, or a kind that the caller adds.
    pub kind: &'static str,
    pub name: String,
    /// The text to show. It describes what was found or, for a failure, gives the cause and the next step.
    pub result: Result<String, String>,
}

impl Finding {
    pub const MODEL: &'static str = "model";
    pub const SERVER: &'static str = "server";
    pub const AGENT: &'static str = "agent";
    pub const SKILL: &'static str = "skill";
}

/// Starts every MCP server, and reports the problems in the cluster file that only their lists of tools can reveal.
pub fn check_with_tools<'a>(
    cluster: &'a Cluster,
    location: &'a StoreLocation,
    caller: &'a str,
) -> BoxFuture<'a, DiagnosticReport> {
    Box::pin(async move {
        let clients = mcp_servers(cluster, location);
        let usable = cluster.servers.keys().map(String::as_str).filter(|name| clients.check(name).is_ok());
        let (tools, failed) = list_tools(&clients, caller, usable).await;
        clients.close().await;
        cluster.report_with_tools(&tools, &failed)
    })
}

/// Checks everything that the cluster file names. Each model costs two or three short requests.
///
/// The report is that of `check_with_tools`, except that a server that fails appears only among the findings.
pub fn probe_cluster<'a>(
    cluster: &'a Cluster,
    location: &'a StoreLocation,
    caller: &'a str,
) -> BoxFuture<'a, (Vec<Finding>, DiagnosticReport)> {
    Box::pin(async move {
        let models = Models::new(&cluster.models);
        let clients = mcp_servers(cluster, location);
        let used_models = cluster.definitions.dependencies(cluster.definitions.names()).models;
        let mut model_probes = Vec::new();
        let mut probed = Vec::new();
        for (name, model) in &cluster.models {
            // Even a file with no agents has an embedded `default` model. It is not checked unless it is used.
            let is_needed = model.wire != Wire::Local || used_models.contains(name.as_str());
            // A probe is a paid request, and `default` is often a second name for another model.
            if is_needed && !probed.contains(&model) {
                probed.push(model);
                model_probes.push(probe_model(&models, name));
            }
        }
        let mut server_probes = Vec::new();
        for name in cluster.servers.keys() {
            server_probes.push(probe_server(&clients, name, caller));
        }
        let (mut findings, server_findings) = tokio::join!(join_all(model_probes), join_all(server_probes));

        let tools = server_findings
            .iter()
            .filter(|finding| finding.result.is_ok())
            .filter_map(|finding| Some((finding.name.clone(), clients.known_tools(&finding.name)?)));
        let report =
            cluster.report_with_tools(&Catalog { servers: tools.collect(), ..Catalog::default() }, &[]);
        clients.close().await;
        findings.extend(server_findings);

        let agents: Vec<_> =
            cluster.peers.iter().map(|(name, peer)| (name, RemoteAgent::new(peer.clone()))).collect();
        findings.extend(
            join_all(agents.iter().map(|(name, agent)| probe_remote_agent(name, agent))).await.concat(),
        );
        findings.extend(skill_findings(cluster));
        (mask_errors(cluster, findings), report)
    })
}

async fn probe_model(models: &Models, name: &str) -> Finding {
    let result = models.probe(name).await.map_err(|error| error.to_string());
    Finding { kind: Finding::MODEL, name: name.into(), result }
}

async fn probe_server(clients: &Servers, name: &str, caller: &str) -> Finding {
    let result = match clients.describe(name, caller).await {
        Ok(about) => match about.tools.len() {
            0 => Err(format!(
                "the server `{name}` started, and has no tools. Check its arguments and its \
                 `env`: many hide their tools until they are set up"
            )),
            1 => Ok(format!("1 tool; {}", about.protocol)),
            count => Ok(format!("{count} tools; {}", about.protocol)),
        },
        Err(error) => Err(error.to_string()),
    };
    Finding { kind: Finding::SERVER, name: name.into(), result }
}

/// Returns a finding for each of the agent's addresses.
async fn probe_remote_agent(name: &str, agent: &RemoteAgent) -> Vec<Finding> {
    let finding = |result| Finding { kind: Finding::AGENT, name: name.into(), result };
    if let Some(why) = &agent.settings().unusable {
        return vec![finding(Err(format!("the agent `{name}` cannot be used: {why}")))];
    }
    let mut findings = Vec::new();
    for AddressProbe { address, result } in agent.probe().await {
        findings.push(finding(match result {
            Ok(dialect) => Ok(format!("{dialect} at {address}")),
            Err(error) => Err(format!("the agent `{name}` at {address} {error}")),
        }));
    }
    findings
}

/// Returns a finding for each skill that was loaded, and for each that could not be.
fn skill_findings(cluster: &Cluster) -> Vec<Finding> {
    let loaded = cluster.definitions.skills.iter().map(|(name, skill)| Finding {
        kind: Finding::SKILL,
        name: name.clone(),
        result: Ok(format!("{} characters, {} other files", skill.body.chars().count(), skill.files.len())),
    });
    let broken = cluster.skill_problems.iter().filter(|problem| problem.is_fatal).map(|problem| Finding {
        kind: Finding::SKILL,
        name: problem.path.display().to_string(),
        result: Err(problem.message.clone()),
    });
    loaded.chain(broken).collect()
}

fn mask_errors(cluster: &Cluster, findings: Vec<Finding>) -> Vec<Finding> {
    let mask = |finding: Finding| Finding {
        result: finding.result.map_err(|why| cluster.secrets.mask(why)),
        ..finding
    };
    findings.into_iter().map(mask).collect()
}

impl Runtime {
    /// The kind and name of each MCP server and remote agent that this process should pass to [`Runtime::probe`].
    pub async fn probe_targets(&self) -> Vec<(&'static str, String)> {
        let cluster = self.cluster();
        let assigned = self.assigned_servers().await;
        let server_names = cluster.servers.keys().filter(|name| assigned.contains(name.as_str()));
        let mut targets: Vec<_> = server_names.map(|name| (Finding::SERVER, name.clone())).collect();
        targets.extend(cluster.peers.keys().map(|name| (Finding::AGENT, name.clone())));
        targets
    }

    /// Checks one MCP server, or each address of one remote agent. New work then goes to the addresses that answered.
    pub fn probe<'a>(&'a self, kind: &'static str, name: &'a str) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(async move {
            let findings = match self.shared.remote_agents.get(name) {
                Some(agent) if kind == Finding::AGENT => probe_remote_agent(name, agent).await,
                _ => {
                    let about = self.shared.servers.probe(name, convoke_spec::LOCAL_CALLER).await;
                    let result = about.map(|about| about.protocol).map_err(|error| error.to_string());
                    vec![Finding { kind, name: name.into(), result }]
                }
            };
            mask_errors(self.cluster(), findings)
        })
    }
}
