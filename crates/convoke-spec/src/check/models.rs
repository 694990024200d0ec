//! Checks the `models` section: providers' defaults, the `provider/model` short form, aliases, fallbacks and
//! prices.

use crate::check::{Checker, section};
use crate::diagnostic::{KeyPath, suggestion};
use crate::file::{self, TextOr, ToolMode};
use crate::normalize::environment::unset_variable_message;
use crate::secrets::is_placeholder;
use crate::syntax::yaml::normalize_key;
use convoke_core::config::provider::{PROVIDERS, Provider, Wire};
use convoke_core::config::settings::{Model, Price};
use convoke_core::{Limits, Millis, find_cycle};

/// The name of the model that an agent without `model` uses.
pub(crate) const DEFAULT_MODEL: &str = "default";

fn find_provider(name: &str) -> Option<&'static Provider> {
    PROVIDERS.iter().find(|provider| normalize_key(provider.name) == normalize_key(name))
}

/// Expands `provider/model`, or a bare provider such as `local`.
fn parse_short_form(short: &str) -> file::Model {
    let (provider, model) =
        short.trim().split_once('/').map_or((short, None), |(provider, model)| (provider, Some(model)));
    file::Model {
        provider: Some(provider.trim().into()),
        model: model.map(Into::into),
        ..file::Model::default()
    }
}

/// Whether a model's name has the form `owner/name`.
fn is_hugging_face_name(name: &str) -> bool {
    name.split('/').count() == 2 && !name.starts_with(['.', '/']) && !name.contains("..")
}

/// An entry under `models` that only names another entry.
struct Alias<'a> {
    name: &'a str,
    target: &'a str,
}

/// Where a model's requests go, and the key that they carry.
struct Endpoint {
    base_url: String,
    api_key: Option<String>,
    /// Where the key is set, for the message that is shown if the provider refuses it.
    key_source: String,
}

impl Checker<'_> {
    pub(crate) fn read_models(&mut self) {
        let file = self.file;
        let mut aliases = Vec::new();
        for (name, model) in &file.models {
            let at = section("models").key(name);
            let model = match model {
                TextOr::Map(model) => self.build_model(model, &at),
                TextOr::Text(target) if target != name && file.models.contains_key(target) => {
                    aliases.push(Alias { name, target });
                    continue;
                }
                TextOr::Text(short) => self.build_model(&parse_short_form(short), &at),
            };
            self.models.insert(name.clone(), model);
        }
        self.resolve_aliases(&aliases);
        self.check_fallbacks();
        self.choose_default_model(&aliases);
        // Agents may name models in the short form. Those are built now, because their API keys must be known
        // as secrets before any skill is searched for secrets.
        for (name, agent) in &file.agents {
            for (key, model) in [("model", &agent.model), ("summary_model", &agent.summary_model)] {
                if let Some(model) = model {
                    self.resolve_model(model, &section("agents").key(name).key(key));
                }
            }
        }
    }

    /// Returns the model that the cluster sets, if it sets one.
    pub(crate) fn read_embeddings(&mut self) -> Option<Model> {
        let raw = self.options.embeddings.clone().map(TextOr::Text).or_else(|| self.file.embeddings.clone());
        let is_set = raw.is_some();
        let raw = raw.unwrap_or_else(|| TextOr::Text("local".into()));
        self.embeddings_for_knowledge = self.build_embeddings(&raw, &section("embeddings"));
        if is_set { self.embeddings_for_knowledge.clone() } else { None }
    }

    pub(crate) fn build_embeddings(&mut self, raw: &TextOr<file::Model>, at: &KeyPath) -> Option<Model> {
        let model = match raw {
            TextOr::Text(name) if name.trim().eq_ignore_ascii_case("none") => return None,
            TextOr::Text(name) if self.file.models.contains_key(name.trim()) => {
                self.models.get(name.trim())?.clone()
            }
            TextOr::Text(name) => self.build_model(&parse_short_form(name), at),
            TextOr::Map(model) => self.build_model(model, at),
        };
        if model.wire == Wire::Anthropic {
            let help = "Name another provider, `local` or `none`.";
            self.diagnostics.error(at, "Anthropic has no embedding models", Some(help.into()));
        }
        Some(model)
    }

    fn resolve_aliases(&mut self, aliases: &[Alias]) {
        for &Alias { name, target } in aliases {
            if let Some(model) = self.models.get(target).cloned() {
                self.models.insert(name.into(), model);
            } else {
                let message = format!("`{target}` is itself another model's name");
                self.diagnostics.error(&section("models").key(name), message, None);
            }
        }
    }

    fn check_fallbacks(&mut self) {
        for (name, model) in &self.file.models {
            if let TextOr::Map(file::Model { fallback: Some(fallback), .. }) = model {
                self.resolve_model(fallback, &section("models").key(name).key("fallback"));
            }
        }
        let edges = self
            .models
            .iter()
            .map(|(name, model)| (name.as_str(), model.fallback.as_deref().into_iter().collect()));
        if let Some(cycle) = find_cycle(&edges.collect()) {
            let message = format!("the fallbacks form a cycle: {}", cycle.join(" → "));
            let at = section("models").key(cycle[0]).key("fallback");
            self.diagnostics.error(&at, message, Some("Remove one of them.".into()));
        }
    }

    /// Sets the `default` model to the one in the load options, or else to the only one declared. If none is
    /// declared, it is `CONVOKE_MODEL` or the embedded model.
    fn choose_default_model(&mut self, aliases: &[Alias]) {
        let implied = match self.file.models.len() {
            0 => Some(self.environment.get("CONVOKE_MODEL").unwrap_or_else(|| "local".into())),
            1 => self.file.models.keys().next().cloned(),
            _ => None,
        };
        if let Some(name) = self.replacement_for_default().or(implied) {
            self.set_default_model(&name, aliases);
        }
        for name in &self.options.more_models {
            self.resolve_model(name, &section("models").on_key());
        }
    }

    fn replacement_for_default(&self) -> Option<String> {
        self.options.model.clone().filter(|name| name.trim() != DEFAULT_MODEL)
    }

    fn set_default_model(&mut self, name: &str, aliases: &[Alias]) {
        let name = self.resolve_model(name, &section("models").on_key());
        let Some(mut model) = self.models.get(&name).cloned() else { return };
        // The model is about to be `default`, and must not fall back to itself.
        if model.fallback.as_deref() == Some(DEFAULT_MODEL) {
            model.fallback = None;
        }
        for alias in aliases.iter().filter(|alias| alias.target == DEFAULT_MODEL) {
            self.models.insert(alias.name.into(), model.clone());
        }
        self.models.insert(DEFAULT_MODEL.into(), model);
    }

    /// Returns the model's key in `self.models`. A name in the short form is built and added there on its
    /// first use.
    pub(crate) fn resolve_model(&mut self, name: &str, at: &KeyPath) -> String {
        let name = name.trim();
        if self.models.contains_key(name) || self.file.models.contains_key(name) {
            return name.into();
        }
        if name.contains('/') || find_provider(name).is_some() {
            let model = self.build_model(&parse_short_form(name), at);
            self.models.insert(name.into(), model);
        } else if name != DEFAULT_MODEL {
            let known = self.file.models.keys().map(String::as_str).chain(["local", "provider/model"]);
            self.diagnostics.unknown_name(at, "model", name, known);
        } else if self.replacement_for_default().is_none() {
            // With a model in the options, `default` is missing only because of an error that is already
            // reported.
            let help = "Add one under `models`, or set `model` here.";
            self.diagnostics.error(at, "no model is named `default`", Some(help.into()));
        }
        name.into()
    }

    /// A model that cannot be called, as when its key is not set, is still built, with the reason in
    /// `unusable`. That stops only the runs that need it. Once there is such a reason, the problems that
    /// follow from it are not reported.
    fn build_model(&mut self, raw: &file::Model, at: &KeyPath) -> Model {
        // A model that is named in the load options is reported at `models`, but does not use that section's variables.
        let mut unusable =
            if at.segments() == section("models").segments() { None } else { self.environment.missing(at) };
        let short_form = match &raw.model {
            Some(model) if raw.provider.is_none() && raw.base_url.is_none() => Some(parse_short_form(model)),
            _ => None,
        };
        let named = short_form.as_ref().unwrap_or(raw);
        let provider_at =
            if short_form.is_some() || raw.model.is_none() { at.clone() } else { at.key("provider") };
        let provider_name = named.provider.as_deref().unwrap_or("openai");
        let provider = self.resolve_provider(provider_name, &provider_at, &mut unusable);
        let is_local = provider.wire == Wire::Local;

        let mut model = named.model.as_deref().unwrap_or_default().trim().to_owned();
        if is_local && !model.is_empty() {
            let folder = self.resolve_path(&model);
            if folder.is_dir() {
                model = folder.display().to_string();
            } else if !is_hugging_face_name(&model) && unusable.is_none() {
                unusable = Some(format!("`{model}` is neither a folder nor an owner/name on Hugging Face"));
            }
        } else if !is_local && model.is_empty() && unusable.is_none() {
            let help = format!("Add `model`, or write `{}/MODEL`.", provider.name);
            self.diagnostics.incomplete(at, "this does not say which model", help);
        }

        let Endpoint { base_url, api_key, key_source } =
            self.resolve_endpoint(raw, provider, at, &mut unusable);
        let provider = provider.at(&base_url);
        let price = match &raw.price {
            Some(price) => Some(Price {
                input: price.input,
                output: price.output,
                cached_input: price.cached_input.unwrap_or(price.input),
                cache_write: price.cache_write.unwrap_or(price.input * provider.cache_write_factor),
            }),
            None if is_local => Some(Price::default()),
            None => None,
        };
        Model {
            wire: provider.wire,
            quirks: provider.quirks,
            model,
            key_source,
            base_url,
            api_key,
            headers: raw.headers.clone(),
            extra: raw.extra.clone(),
            context: raw.context.map(|tokens| tokens.count),
            max_tokens: raw.max_tokens.map(|tokens| tokens.count.try_into().unwrap_or(u32::MAX)),
            temperature: raw.temperature,
            price,
            takes_images: !is_local && raw.images.unwrap_or(provider.takes_images),
            json_tools: is_local || raw.tool_mode == Some(ToolMode::Json),
            fallback: raw.fallback.as_ref().map(|name| name.trim().to_owned()),
            retries: raw.retries.unwrap_or(3),
            parallel: if is_local { Some(1) } else { raw.parallel.map(|count| count.get() as usize) },
            timeout: raw.timeout.map_or(Millis(300_000), |timeout| timeout.millis),
            unusable,
        }
    }

    /// An unknown provider makes the model unusable. The first provider then stands in, so that checking can
    /// continue.
    fn resolve_provider(
        &mut self,
        name: &str,
        at: &KeyPath,
        unusable: &mut Option<String>,
    ) -> &'static Provider {
        if let Some(provider) = find_provider(name) {
            return provider;
        }
        if unusable.is_none() {
            let message = format!("there is no provider `{name}`");
            let known = PROVIDERS.iter().map(|provider| provider.name);
            let help = format!("{} Write provider/model.", suggestion(name, known));
            self.diagnostics.error(at, message.clone(), Some(help));
            *unusable = Some(message);
        }
        &PROVIDERS[0]
    }

    /// Takes the address and the key from the file, or else from the provider's variables and defaults.
    fn resolve_endpoint(
        &mut self,
        raw: &file::Model,
        provider: &Provider,
        at: &KeyPath,
        unusable: &mut Option<String>,
    ) -> Endpoint {
        let is_local = provider.wire == Wire::Local;
        let custom_url = raw
            .base_url
            .clone()
            .or_else(|| self.environment.get(&format!("{}_BASE_URL", provider.variables)));
        // A custom address may be a server that needs no key. The exception is a provider with no address of
        // its own, such as Azure, whose variable gives the address of the real service.
        let needs_key = provider.is_hosted()
            && (custom_url.is_none() || (provider.base_url.is_empty() && raw.base_url.is_none()));
        let base_url = custom_url.unwrap_or_else(|| provider.base_url.into()).trim().to_owned();
        if !is_local && unusable.is_none() {
            if base_url.is_empty() {
                let message = format!(
                    "{}_BASE_URL is not set. Set it to your resource's address, which ends in /openai/v1, or give \
                     the model a `base_url`",
                    provider.variables
                );
                self.diagnostics.warn(at, message.clone(), None);
                *unusable = Some(message);
            } else if !url::Url::parse(&base_url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
                let message = "the model's address is not an http or https URL";
                let help = "Write it whole, such as http://127.0.0.1:11434/v1.";
                self.diagnostics.error(&at.key("base_url"), message, Some(help.into()));
            }
        }

        // The key in the provider's variable is never sent to an address that the file chose.
        let key_variable = format!("{}_API_KEY", provider.variables);
        let is_provider_address =
            raw.base_url.is_none() || base_url.trim_end_matches('/') == provider.base_url;
        let api_key = match &raw.api_key {
            Some(key) => Some(key.clone()),
            None if is_provider_address && !is_local => self.environment.get(&key_variable),
            None => None,
        };
        if let Some(key) = &api_key
            && !is_placeholder(key)
        {
            self.environment.secrets.add(key);
        }
        if api_key.is_none() && needs_key && unusable.is_none() {
            let message = unset_variable_message(&key_variable);
            self.diagnostics.warn(at, message.clone(), None);
            *unusable = Some(message);
        }
        let key_source =
            if raw.api_key.is_some() || !is_provider_address { "its `api_key`".into() } else { key_variable };
        let api_key = api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        Endpoint { base_url, api_key, key_source }
    }

    /// Reports each `cost` limit that covers a model without a price, since that model's spending could not
    /// be counted.
    pub(crate) fn check_prices(&mut self) {
        let definitions = &self.definitions;
        // Each set of limits, with its position and the agents and workflows that it covers.
        let mut limits: Vec<(KeyPath, &Limits, Vec<&str>)> =
            vec![(KeyPath::default(), &definitions.limits, definitions.names().collect())];
        for (name, agent) in &definitions.agents {
            limits.push((section("agents").key(name), &agent.contract.limits, vec![name]));
        }
        for (name, workflow) in &definitions.workflows {
            let at = section("workflows").key(name);
            for (id, step) in &workflow.steps {
                let works = std::iter::once(&step.work).chain(&step.fallback).map(|work| work.label());
                let names = works.chain(step.contract.review.iter().filter_map(|review| review.by.clone()));
                let names = names.filter_map(|name| definitions.names().find(|known| *known == name));
                if step.contract.limits.cost.is_some() {
                    limits.push((at.key("steps").key(id), &step.contract.limits, names.collect()));
                }
            }
            limits.push((at, &workflow.contract.limits, vec![name]));
        }
        for (at, _, names) in limits.into_iter().filter(|(_, limits, _)| limits.cost.is_some()) {
            for first in definitions.dependencies(names).models {
                let chain = std::iter::successors(self.models.get_key_value(first), |(_, model)| {
                    self.models.get_key_value(model.fallback.as_ref()?)
                });
                for (name, _) in chain.take(self.models.len()).filter(|(_, model)| model.price.is_none()) {
                    let help = "Give it `price: {input: …, output: …}`, per million tokens.";
                    let message = format!("cost cannot be limited, because the model `{name}` has no price");
                    self.diagnostics.error(&at.key("limits").key("cost"), message, Some(help.into()));
                }
            }
        }
    }
}
