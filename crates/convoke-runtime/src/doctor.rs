//! Trying everything that a cluster file names, to say what works and how to mend the rest.

use crate::{Runtime, Site, preflight};
use convoke_a2a::Agent;
use convoke_core::provider::Wire;
use convoke_core::tool::Catalog;
use convoke_models::Models;
use convoke_spec::{Cluster, Report};
use futures::future::BoxFuture;
use futures::future::join_all;

#[derive(Clone, PartialEq)]
pub struct Finding {
    /// `model`, `server`, `agent` or `skill`.
    pub kind: &'static str,
    pub name: String,
    /// What was found or, if it does not work, the cause and the next step.
    pub result: Result<String, String>,
}

/// Starts every server, for the problems in the file that only their tools can show.
pub fn inspect<'a>(cluster: &'a Cluster, site: &'a Site, caller: &'a str) -> BoxFuture<'a, Report> {
    Box::pin(async move {
        let servers = crate::servers(cluster, site);
        let usable = cluster.servers.keys().map(String::as_str).filter(|name| servers.check(name).is_ok());
        let (catalog, failed) = preflight::catalog(&servers, caller, usable).await;
        servers.close().await;
        cluster.report_with(&catalog, &failed)
    })
}

/// Each model costs two or three short requests. The report is that of [`inspect`], less the servers that failed.
pub fn examine<'a>(
    cluster: &'a Cluster,
    site: &'a Site,
    caller: &'a str,
) -> BoxFuture<'a, (Vec<Finding>, Report)> {
    Box::pin(async move {
        let (models, servers) = (Models::new(&cluster.models), crate::servers(cluster, site));
        let used = cluster.definitions.reach(cluster.definitions.names()).models;
        // A file with no agents still has a `default`, which nobody asked for.
        let declared = cluster
            .models
            .iter()
            .filter(|(name, model)| model.wire != Wire::Local || used.contains(name.as_str()));
        let model = async |(name, _): (&String, _)| Finding {
            kind: "model",
            name: name.clone(),
            result: models.probe(name).await,
        };
        let server = async |name: &String| {
            let result = servers.about(name, caller).await.and_then(|about| match about.tools.len() {
                0 => Err(format!(
                    "the server `{name}` started, and has no tools. Check its arguments and its \
                `env`: many hide their tools until they are set up"
                )),
                1 => Ok(format!("1 tool; {}", about.via)),
                count => Ok(format!("{count} tools; {}", about.via)),
            });
            Finding { kind: "server", name: name.clone(), result }
        };
        let (mut findings, tried) =
            tokio::join!(join_all(declared.map(model)), join_all(cluster.servers.keys().map(server)));
        let catalog = tried
            .iter()
            .filter(|it| it.result.is_ok())
            .filter_map(|it| Some((it.name.clone(), servers.known_tools(&it.name)?)));
        let report = cluster.report_with(&Catalog { servers: catalog.collect(), ..Catalog::default() }, &[]);
        servers.close().await;
        findings.extend(tried);
        let agents: Vec<_> =
            cluster.peers.iter().map(|(name, peer)| (name, Agent::new(peer.clone()))).collect();
        findings.extend(join_all(agents.iter().map(|(name, agent)| try_agent(name, agent))).await.concat());
        findings.extend(cluster.definitions.skills.iter().map(|(name, skill)| Finding {
            kind: "skill",
            name: name.clone(),
            result: Ok(format!(
                "{} characters, {} other files",
                skill.body.chars().count(),
                skill.files.len()
            )),
        }));
        findings.extend(cluster.skill_problems.iter().filter(|problem| problem.is_fatal).map(|problem| {
            Finding {
                kind: "skill",
                name: problem.path.display().to_string(),
                result: Err(problem.message.clone()),
            }
        }));
        for finding in &mut findings {
            finding.result = finding.result.clone().map_err(|why| cluster.secrets.mask(why));
        }
        (findings, report)
    })
}

/// A finding for each of its addresses.
async fn try_agent(name: &str, agent: &Agent) -> Vec<Finding> {
    let finding = |result| Finding { kind: "agent", name: name.into(), result };
    if let Some(why) = &agent.settings().unusable {
        return vec![finding(Err(format!("the agent `{name}` cannot be used: {why}")))];
    }
    let worded = |(address, result): (String, Result<String, String>)| {
        finding(
            result
                .map(|dialect| format!("{dialect} at {address}"))
                .map_err(|why| format!("the agent `{name}` at {address} {why}")),
        )
    };
    agent.probe().await.into_iter().map(worded).collect()
}

impl Runtime {
    /// The servers and remote agents that runs share, as [`Runtime::probe`] takes them.
    pub async fn probed(&self) -> Vec<(&'static str, String)> {
        let (cluster, own) = (&self.0.cluster, self.own_servers().await);
        let servers = cluster.servers.keys().filter(|name| own.contains(name.as_str()));
        let servers = servers.map(|name| ("server", name.clone()));
        servers.chain(cluster.peers.keys().map(|name| ("agent", name.clone()))).collect()
    }

    /// Tries one server, or each address of one remote agent. New work goes to the addresses that answer.
    pub fn probe<'a>(&'a self, kind: &'static str, name: &'a str) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(async move {
            let findings = match self.0.peers.get(name).filter(|_| kind == "agent") {
                Some(agent) => try_agent(name, agent).await,
                None => {
                    let about = self.0.servers.probe(name, convoke_spec::LOCAL).await;
                    vec![Finding { kind, name: name.into(), result: about.map(|about| about.via) }]
                }
            };
            let masked = |it: Finding| Finding { result: it.result.map_err(|why| self.mask(why)), ..it };
            findings.into_iter().map(masked).collect()
        })
    }
}
