//! Models: providers' defaults, the `provider/model` short form, fallbacks and prices.

use super::{Checker, section};
use crate::diagnostic::At;
use crate::environment::not_set;
use crate::file::{self, Short, ToolMode};
use crate::yaml::plain_key;
use convoke_core::provider::{PROVIDERS, Provider, Wire};
use convoke_core::settings::{Model, Price};
use convoke_core::{Limits, Millis, find_cycle};

pub(super) const DEFAULT: &str = "default";

fn find_provider(name: &str) -> Option<&'static Provider> {
    PROVIDERS.iter().find(|provider| plain_key(provider.name) == plain_key(name))
}

fn spelled_out(short: &str) -> file::Model {
    let (provider, model) =
        short.trim().split_once('/').map_or((short, None), |(provider, model)| (provider, Some(model)));
    file::Model {
        provider: Some(provider.trim().into()),
        model: model.map(Into::into),
        ..file::Model::default()
    }
}

impl Checker<'_> {
    pub(super) fn read_models(&mut self) {
        let declared = &self.file.models;
        let mut aliases = Vec::new();
        for (name, model) in declared {
            let at = section("models").key(name);
            let model = match model {
                Short::Full(model) => self.model(model, &at),
                Short::Text(other) if other != name && declared.contains_key(other) => {
                    aliases.push((name, other));
                    continue;
                }
                Short::Text(short) => self.model(&spelled_out(short), &at),
            };
            self.models.insert(name.clone(), model);
        }
        for &(name, other) in &aliases {
            match self.models.get(other).cloned() {
                Some(model) => drop(self.models.insert(name.clone(), model)),
                None => self.findings.error(
                    &section("models").key(name),
                    format!("`{other}` is itself another model's name"),
                    None,
                ),
            }
        }
        for (name, model) in declared {
            if let Short::Full(file::Model { fallback: Some(fallback), .. }) = model {
                self.model_named(fallback, &section("models").key(name).key("fallback"));
            }
        }
        let edges = self
            .models
            .iter()
            .map(|(name, model)| (name.as_str(), model.fallback.as_deref().into_iter().collect()));
        if let Some(cycle) = find_cycle(&edges.collect()) {
            let message = format!("the fallbacks form a cycle: {}", cycle.join(" → "));
            self.findings.error(
                &section("models").key(cycle[0]).key("fallback"),
                message,
                Some("Remove one of them.".into()),
            );
        }
        let implied = match declared.keys().collect::<Vec<_>>()[..] {
            [] => Some(self.environment.get("CONVOKE_MODEL").unwrap_or_else(|| "local".into())),
            [only] => Some(only.clone()),
            _ => None,
        };
        if let Some(name) = self.options.model.clone().or(implied) {
            let name = self.model_named(&name, &section("models").on_key());
            if let Some(mut model) = self.models.get(&name).cloned() {
                model.fallback.take_if(|fallback| fallback == DEFAULT);
                for (alias, _) in aliases.iter().filter(|(_, other)| *other == DEFAULT) {
                    self.models.insert((*alias).clone(), model.clone());
                }
                self.models.insert(DEFAULT.into(), model);
            }
        }
        // Their keys must be known as secrets before any skill is searched for one.
        for (name, agent) in &self.file.agents {
            for (key, model) in [("model", &agent.model), ("summary_model", &agent.summary_model)] {
                model
                    .iter()
                    .for_each(|model| drop(self.model_named(model, &section("agents").key(name).key(key))));
            }
        }
    }

    /// Makes sure that `self.models` has `name`, which is declared or is a short form.
    pub(super) fn model_named(&mut self, name: &str, at: &At) -> String {
        let name = name.trim();
        if self.models.contains_key(name) || self.file.models.contains_key(name) {
        } else if name.contains('/') || find_provider(name).is_some() {
            let model = self.model(&spelled_out(name), at);
            self.models.insert(name.into(), model);
        } else if name == DEFAULT && self.options.model.is_none() {
            self.findings.error(
                at,
                "no model is named `default`",
                Some("Add one under `models`, or set `model` here.".into()),
            );
        } else if name != DEFAULT {
            self.findings.unknown(
                at,
                "model",
                name,
                self.file.models.keys().map(String::as_str).chain(["local", "provider/model"]),
            );
        }
        name.into()
    }

    fn model(&mut self, written: &file::Model, at: &At) -> Model {
        let mut unusable = self.environment.missing(at).filter(|_| at.path().len() == 2);
        let spelled = written
            .model
            .as_deref()
            .filter(|_| written.provider.is_none() && written.base_url.is_none())
            .map(spelled_out);
        let file::Model { provider, model, .. } = spelled.as_ref().unwrap_or(written);
        let name = provider.as_deref().unwrap_or("openai");
        let provider = find_provider(name).unwrap_or_else(|| {
            if unusable.is_none() {
                let place = if spelled.is_some() || written.model.is_none() {
                    at.clone()
                } else {
                    at.key("provider")
                };
                let help = format!(
                    "{} Write provider/model.",
                    crate::diagnostic::suggestion(name, PROVIDERS.iter().map(|provider| provider.name))
                );
                let fault = unusable.insert(format!("there is no provider `{name}`"));
                self.findings.error(&place, fault.clone(), Some(help));
            }
            &PROVIDERS[0]
        });
        let (is_local, mut model) =
            (provider.wire == Wire::Local, model.as_deref().unwrap_or_default().trim().to_owned());
        if is_local && !model.is_empty() {
            let folder = self.path(&model);
            if folder.is_dir() {
                model = folder.display().to_string();
            } else if model.split('/').count() != 2 || model.starts_with(['.', '/']) || model.contains("..") {
                unusable.get_or_insert(format!(
                    "`{model}` is neither a folder nor an owner/name on Hugging Face"
                ));
            }
        } else if !is_local && model.is_empty() && unusable.is_none() {
            self.findings.lacks(
                at,
                "this does not say which model",
                format!("Add `model`, or write `{}/MODEL`.", provider.name),
            );
        }

        let key_variable = format!("{}_API_KEY", provider.variables);
        let base_url = written
            .base_url
            .clone()
            .or_else(|| self.environment.get(&format!("{}_BASE_URL", provider.variables)));
        let needs_key = provider.is_hosted()
            && (base_url.is_none() || provider.base_url.is_empty() && written.base_url.is_none());
        let base_url = base_url.unwrap_or_else(|| provider.base_url.into()).trim().to_owned();
        if base_url.is_empty() && !is_local && unusable.is_none() {
            let why = format!(
                "{}_BASE_URL is not set. Set it to your resource's address, which ends in /openai/v1, or give \
                 the model a `base_url`",
                provider.variables
            );
            self.findings.warn(at, why.clone(), None);
            unusable = Some(why);
        }
        if !is_local
            && unusable.is_none()
            && !url::Url::parse(&base_url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        {
            let help = "Write it whole, such as http://127.0.0.1:11434/v1.";
            self.findings.error(
                &at.key("base_url"),
                "the model's address is not an http or https URL",
                Some(help.into()),
            );
        }
        // A provider's own key is never sent to an address that the file chose.
        let own_address = written.base_url.is_none() || base_url.trim_end_matches('/') == provider.base_url;
        let api_key = written
            .api_key
            .clone()
            .or_else(|| self.environment.get(&key_variable).filter(|_| own_address && !is_local));
        api_key
            .iter()
            .filter(|key| !crate::secrecy::is_placeholder(key))
            .for_each(|key| self.environment.secrets.add(key));
        if api_key.is_none() && needs_key && unusable.is_none() {
            self.findings.warn(at, not_set(&key_variable), None);
            unusable = Some(not_set(&key_variable));
        }
        let provider = provider.at(&base_url);
        let price = written.price.as_ref().map(|price| Price {
            input: price.input,
            output: price.output,
            cached_input: price.cached_input.unwrap_or(price.input),
            cache_write: price.cache_write.unwrap_or(price.input * provider.cache_write_factor),
        });
        Model {
            wire: provider.wire,
            quirks: provider.quirks,
            model,
            key_source: if written.api_key.is_some() || !own_address {
                "its `api_key`".into()
            } else {
                key_variable
            },
            base_url,
            api_key: api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()),
            headers: written.headers.clone(),
            extra: written.extra.clone(),
            context: written.context.map(|tokens| tokens.0),
            max_tokens: written.max_tokens.map(|tokens| tokens.0.try_into().unwrap_or(u32::MAX)),
            temperature: written.temperature,
            price: price.or(is_local.then(Price::default)),
            takes_images: !is_local && written.images.unwrap_or(provider.takes_images),
            json_tools: is_local || written.tool_mode == Some(ToolMode::Json),
            fallback: written.fallback.as_ref().map(|name| name.trim().to_owned()),
            retries: written.retries.unwrap_or(3),
            parallel: if is_local { Some(1) } else { written.parallel.map(|count| count.get() as usize) },
            timeout: written.timeout.map_or(Millis(300_000), |timeout| timeout.0),
            unusable,
        }
    }

    /// A `cost` limit cannot hold over a model whose spending is not counted.
    pub(super) fn check_prices(&mut self) {
        let definitions = &self.definitions;
        let mut limits: Vec<(At, &Limits, Vec<&str>)> =
            vec![(At::default(), &definitions.limits, definitions.names().collect())];
        for (name, agent) in &definitions.agents {
            limits.push((section("agents").key(name), &agent.terms.limits, vec![name]));
        }
        for (name, workflow) in &definitions.workflows {
            let at = section("workflows").key(name);
            for (id, step) in &workflow.steps {
                let works = std::iter::once(&step.work).chain(&step.fallback).map(|work| work.label());
                let names = works.chain(step.terms.review.iter().filter_map(|review| review.by.clone()));
                let names = names.filter_map(|name| definitions.names().find(|known| *known == name));
                if step.terms.limits.cost.is_some() {
                    limits.push((at.key("steps").key(id), &step.terms.limits, names.collect()));
                }
            }
            limits.push((at, &workflow.terms.limits, vec![name]));
        }
        for (at, _, names) in limits.into_iter().filter(|(_, limits, _)| limits.cost.is_some()) {
            for first in definitions.reach(names).models {
                let chain = std::iter::successors(self.models.get_key_value(first), |(_, model)| {
                    self.models.get_key_value(model.fallback.as_ref()?)
                });
                for (name, _) in chain.take(self.models.len()).filter(|(_, model)| model.price.is_none()) {
                    let help = "Give it `price: {input: …, output: …}`, per million tokens.";
                    let message = format!("cost cannot be limited, because the model `{name}` has no price");
                    self.findings.error(&at.key("limits").key("cost"), message, Some(help.into()));
                }
            }
        }
    }
}
