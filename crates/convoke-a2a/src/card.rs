//! Agent cards, the JSON documents in which A2A agents describe themselves. This writes Convoke's cards, and reads
//! from another agent's card where and how to call it.

use crate::dialect::{Binding, Dialect, Version};
use serde::Deserialize;
use serde_json::{Value, json};

/// The extension whose `params` hold an agent's `input` and `output` schemas.
const SCHEMAS_EXTENSION: &str = "urn:convoke:schemas:v1";

/// What the card of one of our agents or workflows should say.
pub struct CardSpec<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub url: String,
    /// Each skill's name and description.
    pub skills: Vec<(&'a str, &'a str)>,
    pub input: Option<&'a Value>,
    pub output: Option<&'a Value>,
    pub wants_token: bool,
    pub wants_certificate: bool,
}

impl CardSpec<'_> {
    /// Builds the card. Unless the client asked for 1.0, the card has the fields of both 1.0 and 0.3.
    pub fn card(&self, version: Option<Version>) -> Value {
        let description = if self.description.is_empty() { self.name } else { self.description };
        let skill = |(name, description): (&str, &str)| {
            json!({
                "id": name,
                "name": name,
                "description": description,
                "tags": [name],
            })
        };
        let skills = std::iter::once((self.name, description))
            .chain(self.skills.iter().copied().filter(|(name, _)| *name != self.name));
        let modes = |schema: Option<&Value>| {
            if schema.is_some() {
                ["application/json", "text/plain"]
            } else {
                ["text/plain", "application/json"]
            }
        };
        let interfaces = ["1.0", "0.3"].map(|version| {
            ["JSONRPC", "HTTP+JSON"].map(
                |binding| json!({"url": self.url, "protocolBinding": binding, "protocolVersion": version}),
            )
        });
        let mut card = json!({
            "name": self.name,
            "description": description,
            "version": env!("CARGO_PKG_VERSION"),
            "supportedInterfaces": interfaces.concat(),
            "capabilities": {"streaming": true, "pushNotifications": true},
            "defaultInputModes": modes(self.input),
            "defaultOutputModes": modes(self.output),
            "skills": skills.map(skill).collect::<Value>(),
        });
        if self.input.or(self.output).is_some() {
            let about =
                "JSON Schemas for the data part that the agent takes, and for the one that it returns.";
            card["capabilities"]["extensions"] = json!([
                {
                    "uri": SCHEMAS_EXTENSION,
                    "description": about,
                    "params": {"input": self.input, "output": self.output},
                },
            ]);
        }
        let with_v03_fields = version != Some(Version::V1);
        if with_v03_fields {
            card["url"] = json!(self.url);
            card["protocolVersion"] = "0.3.0".into();
            card["preferredTransport"] = "JSONRPC".into();
            card["additionalInterfaces"] =
                json!(["JSONRPC", "HTTP+JSON"].map(|binding| json!({"url": self.url, "transport": binding})));
        }
        self.add_security(&mut card, with_v03_fields);
        card
    }

    /// Declares the credentials that a client needs. All of them are required together.
    fn add_security(&self, card: &mut Value, with_v03_fields: bool) {
        let mut schemes = Vec::new();
        if self.wants_token {
            let mut scheme = json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}});
            if with_v03_fields {
                scheme["type"] = "http".into();
                scheme["scheme"] = "bearer".into();
            }
            schemes.push(("bearer", scheme));
        }
        if self.wants_certificate {
            let mut scheme = json!({"mtlsSecurityScheme": {}});
            if with_v03_fields {
                scheme["type"] = "mutualTLS".into();
            }
            schemes.push(("certificate", scheme));
        }
        if schemes.is_empty() {
            return;
        }
        let mut required = json!({});
        let mut required_v03 = json!({});
        for (name, scheme) in schemes {
            card["securitySchemes"][name] = scheme;
            required[name] = json!({"list": []});
            required_v03[name] = json!([]);
        }
        card["securityRequirements"] = json!([{"schemes": required}]);
        if with_v03_fields {
            card["security"] = json!([required_v03]);
        }
    }
}

/// A remote agent's card, with the interface that the client has chosen from it.
pub struct AgentCard {
    pub json: Value,
    pub dialect: Dialect,
    pub(crate) url: String,
    pub(crate) tenant: Option<String>,
}

/// Why a card cannot be used. Each message continues "has a card that".
#[derive(Debug, thiserror::Error)]
pub(crate) enum CardError {
    #[error("has no `name`, so it is no A2A card")]
    NoName,
    #[error("offers neither A2A 1.0 nor 0.3 over JSON-RPC or HTTP+JSON")]
    NoSupportedInterface,
}

/// One way to call an agent.
struct Interface {
    dialect: Dialect,
    url: String,
    tenant: Option<String>,
}

impl Interface {
    /// Returns `None` if the interface is malformed, or has a version or binding that the client does not support.
    fn parse(url: &Value, binding: &Value, version: &Value, tenant: Option<&str>) -> Option<Interface> {
        let version = Version::parse(version.as_str()?)?;
        let binding = Binding::deserialize(binding).ok()?;
        Some(Interface {
            dialect: Dialect { version, binding },
            url: url.as_str()?.to_owned(),
            tenant: tenant.filter(|tenant| !tenant.is_empty()).map(str::to_owned),
        })
    }
}

/// The interfaces of a card that the client supports, in the card's order.
fn supported_interfaces(card: &Value) -> Vec<Interface> {
    let mut interfaces = Vec::new();
    for entry in card["supportedInterfaces"].as_array().into_iter().flatten() {
        let tenant = entry["tenant"].as_str();
        interfaces.extend(Interface::parse(
            &entry["url"],
            &entry["protocolBinding"],
            &entry["protocolVersion"],
            tenant,
        ));
    }
    // A card of version 0.3 has its main interface at the top level, and one version for all interfaces.
    let version = card.get("protocolVersion").cloned().unwrap_or("0.3".into());
    let binding = card.get("preferredTransport").cloned().unwrap_or("JSONRPC".into());
    interfaces.extend(Interface::parse(&card["url"], &binding, &version, None));
    for entry in card["additionalInterfaces"].as_array().into_iter().flatten() {
        interfaces.extend(Interface::parse(&entry["url"], &entry["transport"], &version, None));
    }
    interfaces
}

impl AgentCard {
    pub(crate) fn parse(json: Value) -> Result<AgentCard, CardError> {
        if !json["name"].is_string() {
            return Err(CardError::NoName);
        }
        // The newest version wins. Within a version, the card lists its preferred interface first.
        let Interface { dialect, url, tenant } = supported_interfaces(&json)
            .into_iter()
            .min_by_key(|interface| interface.dialect.version)
            .ok_or(CardError::NoSupportedInterface)?;
        Ok(AgentCard { json, dialect, url, tenant })
    }

    pub fn description(&self) -> &str {
        self.json["description"].as_str().unwrap_or_default()
    }

    /// Each skill's name and description.
    pub fn skills(&self) -> impl Iterator<Item = (&str, &str)> {
        self.json["skills"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|skill| skill["name"].as_str().zip(skill["description"].as_str()))
    }

    /// The JSON Schema of the agent's input, if the card has Convoke's extension.
    pub fn input(&self) -> Option<&Value> {
        let extension = self.json["capabilities"]["extensions"]
            .as_array()?
            .iter()
            .find(|extension| extension["uri"] == SCHEMAS_EXTENSION)?;
        Some(&extension["params"]["input"]).filter(|schema| schema.is_object())
    }

    pub(crate) fn supports_streaming(&self) -> bool {
        self.json["capabilities"]["streaming"] == true
    }
}
