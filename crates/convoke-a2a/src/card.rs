//! Agent cards: writing ours, and finding in another's where to call and how.

use crate::{Binding, Dialect, Version};
use serde::Deserialize;
use serde_json::{Value, json};

/// The extension whose `params` hold an agent's `input` and `output` schemas.
const SCHEMAS: &str = "urn:convoke:schemas:v1";

pub struct Offer<'a> {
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

impl Offer<'_> {
    /// A client that has not said its version gets the fields of both.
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
                    "uri": SCHEMAS,
                    "description": about,
                    "params": {"input": self.input, "output": self.output},
                },
            ]);
        }
        let is_both = version != Some(Version::V1);
        if is_both {
            card["url"] = json!(self.url);
            card["protocolVersion"] = "0.3.0".into();
            card["preferredTransport"] = "JSONRPC".into();
            card["additionalInterfaces"] =
                json!(["JSONRPC", "HTTP+JSON"].map(|binding| json!({"url": self.url, "transport": binding})));
        }
        let schemes = [
            (
                self.wants_token,
                "bearer",
                json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}}),
                json!({"type": "http", "scheme": "bearer"}),
            ),
            (
                self.wants_certificate,
                "certificate",
                json!({"mtlsSecurityScheme": {}}),
                json!({"type": "mutualTLS"}),
            ),
        ];
        let (mut required, mut required_before) = (json!({}), json!({}));
        for (_, name, mut scheme, before) in schemes.into_iter().filter(|scheme| scheme.0) {
            before
                .as_object()
                .into_iter()
                .flatten()
                .filter(|_| is_both)
                .for_each(|(key, value)| scheme[key] = value.clone());
            card["securitySchemes"][name] = scheme;
            (required[name], required_before[name]) = (json!({"list": []}), json!([]));
            card["securityRequirements"] = json!([{"schemes": required}]);
            if is_both {
                card["security"] = json!([required_before]);
            }
        }
        card
    }
}

/// Another agent's card.
pub struct Card {
    pub json: Value,
    pub dialect: Dialect,
    pub(crate) url: String,
    pub(crate) tenant: Option<String>,
}

impl Card {
    /// An error follows "its card".
    pub(crate) fn read(json: Value) -> Result<Card, String> {
        if !json["name"].is_string() {
            return Err("has no `name`, so it is no A2A card".into());
        }
        let listed = |key: &str| json[key].as_array().into_iter().flatten();
        let (old, usual) = (
            json.get("protocolVersion").cloned().unwrap_or("0.3".into()),
            json.get("preferredTransport").cloned().unwrap_or("JSONRPC".into()),
        );
        let interfaces = listed("supportedInterfaces")
            .map(|it| (&it["url"], &it["protocolBinding"], &it["protocolVersion"], it["tenant"].as_str()))
            .chain([(&json["url"], &usual, &old, None)])
            .chain(listed("additionalInterfaces").map(|it| (&it["url"], &it["transport"], &old, None)));
        let spoken = interfaces.filter_map(|(url, binding, version, tenant)| {
            let dialect = Dialect {
                version: Version::parse(version.as_str()?)?,
                binding: Binding::deserialize(binding).ok()?,
            };
            Some((
                dialect,
                url.as_str()?.to_owned(),
                tenant.filter(|tenant| !tenant.is_empty()).map(str::to_owned),
            ))
        });
        // Within a version, the card's own order says what it prefers.
        let (dialect, url, tenant) = spoken
            .min_by_key(|(dialect, ..)| dialect.version)
            .ok_or("offers neither A2A 1.0 nor 0.3 over JSON-RPC or HTTP+JSON")?;
        Ok(Card { json, dialect, url, tenant })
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

    pub fn input(&self) -> Option<&Value> {
        let extension = self.json["capabilities"]["extensions"]
            .as_array()?
            .iter()
            .find(|extension| extension["uri"] == SCHEMAS)?;
        Some(&extension["params"]["input"]).filter(|schema| schema.is_object())
    }

    pub(crate) fn streams(&self) -> bool {
        self.json["capabilities"]["streaming"] == true
    }
}
