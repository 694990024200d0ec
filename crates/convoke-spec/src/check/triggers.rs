//! Checks the `triggers` section.

use crate::check::templates::TemplateScope;
use crate::check::{Checker, section};
use crate::cluster::LOCAL_CALLER;
use crate::diagnostic::KeyPath;
use crate::file::{self, TickPolicy};
use crate::service::{Schedule, Trigger, TriggerCause};
use convoke_core::data::template::Template;
use convoke_core::{Event, State};
use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde::de::value::MapDeserializer;
use serde_json::Value;

impl Checker<'_> {
    pub(crate) fn read_triggers(&mut self, entry: Option<&str>) -> IndexMap<String, Trigger> {
        let mut triggers = IndexMap::new();
        for (name, raw) in &self.file.triggers {
            if let Some(trigger) = self.build_trigger(raw, entry, &section("triggers").key(name)) {
                triggers.insert(name.clone(), trigger);
            }
        }
        triggers
    }

    fn build_trigger(&mut self, raw: &file::Trigger, entry: Option<&str>, at: &KeyPath) -> Option<Trigger> {
        let has_cron_keys =
            raw.timezone.is_some() || raw.caller.is_some() || raw.missed.is_some() || raw.overlap.is_some();
        let (cause, scope, default_input) = match (&raw.cron, &raw.event) {
            (Some(cron), None) => {
                let cause =
                    self.build_schedule(cron, raw, at).map(|schedule| TriggerCause::Cron(schedule.into()));
                (cause, TemplateScope::only("time"), Value::Null)
            }
            (None, Some(event)) if !has_cron_keys => {
                let event = event.trim();
                if is_journal_event(event) {
                    let message = format!("`{event}` is an event of the journal, and those start no trigger");
                    let help = "A trigger hears only what is sent by an `emit` step, `convoke emit` or \
                        POST /v1/events.";
                    self.diagnostics.warn(&at.key("event"), message, Some(help.into()));
                }
                (
                    Some(TriggerCause::Event(event.into())),
                    TemplateScope::only("event"),
                    Value::from("{{ event }}"),
                )
            }
            _ => {
                self.diagnostics.incomplete(
                    at,
                    "a trigger is one of `cron` and `event`",
                    "Give exactly one. `timezone`, `caller`, `missed` and `overlap` go with `cron`.",
                );
                return None;
            }
        };
        let input =
            self.compile_template(raw.input.as_ref().unwrap_or(&default_input), &at.key("input"), &scope);
        let Some(to) = raw.to.as_deref().or(entry) else {
            self.diagnostics.incomplete(at, "this trigger needs `to`", "Name an agent or a workflow.");
            return None;
        };
        let to = self.resolve_work(to, &at.key("to"))?.label();
        self.check_trigger_input(&input, &to, at);
        Some(Trigger { to, input, cause: cause? })
    }

    /// Checks the input against the agent or workflow `to`, as far as it is known before the trigger fires.
    fn check_trigger_input(&mut self, input: &Template, to: &str, at: &KeyPath) {
        let Some(schema) = self.definitions.input_of(to) else {
            if input.0.is_null() && self.definitions.agents.contains_key(to) {
                let help = format!("Give the request that `{to}` is to get.");
                self.diagnostics.incomplete(at, "this trigger needs `input`", help);
            }
            return;
        };
        let is_constant = input.names().is_ok_and(|names| names.is_empty());
        if is_constant && let Err(error) = schema.check(&input.0) {
            self.diagnostics.error(
                &at.key("input"),
                format!("this does not fit the input of `{to}`: {error}"),
                None,
            );
        }
    }

    fn build_schedule(&mut self, cron: &str, raw: &file::Trigger, at: &KeyPath) -> Option<Schedule> {
        // A schedule that parses may still never fire, such as one for February 30.
        let cron = cron
            .trim()
            .parse::<croner::Cron>()
            .and_then(|cron| cron.find_next_occurrence(&jiff::ZonedDateTime::now(), false).map(|_| cron));
        if let Err(error) = &cron {
            let help = "Write minute, hour, day, month and weekday, as in \"0 9 * * MON\".";
            self.diagnostics.error(
                &at.key("cron"),
                format!("this schedule cannot be used: {error}"),
                Some(help.into()),
            );
        }
        let zone = match &raw.timezone {
            Some(name) => self.resolve_timezone(name, &at.key("timezone")),
            None => Some(self.timezone.clone().unwrap_or(TimeZone::UTC)),
        };
        Some(Schedule {
            cron: cron.ok()?,
            zone: zone?,
            caller: raw.caller.as_deref().unwrap_or(LOCAL_CALLER).trim().into(),
            runs_missed: raw.missed != Some(TickPolicy::Skip),
            may_overlap: raw.overlap == Some(TickPolicy::Run),
        })
    }
}

/// Whether the name is that of a journal event, or is a likely guess at one, such as `run.completed`.
fn is_journal_event(event: &str) -> bool {
    let name = event.to_lowercase().replace(['.', '-', ' '], "_");
    let state = name.strip_prefix("run_").or(name.strip_prefix("task_"));
    is_event_type(&name) || state.is_some_and(|state| state == "ended" || state.parse::<State>().is_ok())
}

/// Whether [`Event`] has a variant with this tag. This asks serde, so that no list of tags has to be kept in
/// step.
fn is_event_type(name: &str) -> bool {
    let fields = MapDeserializer::<_, EventTypeError>::new(std::iter::once(("type", name)));
    !matches!(Event::deserialize(fields), Err(EventTypeError::UnknownType))
}

/// A deserialization error that tells an unknown tag apart from the missing fields of a known one.
#[derive(Debug, thiserror::Error)]
enum EventTypeError {
    #[error("unknown event type")]
    UnknownType,
    #[error("incomplete event")]
    Other,
}

impl serde::de::Error for EventTypeError {
    fn custom<T: std::fmt::Display>(_: T) -> Self {
        EventTypeError::Other
    }

    fn unknown_variant(_: &str, _: &'static [&'static str]) -> Self {
        EventTypeError::UnknownType
    }
}
