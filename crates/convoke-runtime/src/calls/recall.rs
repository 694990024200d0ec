//! Searches the facts that a caller's runs have saved in a memory: by words and, with `embeddings`, by meaning too.

use crate::Runtime;
use crate::calls::outcome::{CallOutcome, add_note};
use convoke_core::data::vector::Vector;
use convoke_core::{CallId, Event, Millis};
use convoke_models::{Embedder, ModelSetupError};
use convoke_store::Memory;
use serde_json::json;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

const MAX_RECALLED_FACTS: usize = 8;
/// The search goes on by words if the vectors take longer. Those that were made by then are kept.
const EMBEDDING_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum MeaningError {
    #[error(transparent)]
    Model(#[from] ModelSetupError),
    #[error(transparent)]
    Store(#[from] convoke_store::Error),
    #[error("the facts' vectors are still being made")]
    Slow,
}

impl Runtime {
    pub(crate) async fn recall(
        self,
        call: CallId,
        caller: String,
        memory: String,
        query: String,
    ) -> CallOutcome {
        let store = &self.shared.retrying_store;
        let by_words = match store.recall(&caller, Some(&memory), &query, MAX_RECALLED_FACTS as u32).await {
            Ok(facts) => facts,
            Err(error) => return CallOutcome::StoreFailed(error),
        };
        let by_meaning = match &self.shared.embedder {
            Some(embedder) if !query.trim().is_empty() => {
                let search = self.recall_by_meaning(embedder, &caller, &memory, query);
                tokio::time::timeout(EMBEDDING_TIMEOUT, search).await.unwrap_or(Err(MeaningError::Slow))
            }
            _ => Ok(Vec::new()),
        };
        // The two lists take turns, so that the best of each is always there.
        let nearest = by_meaning.as_deref().unwrap_or_default();
        let in_turn = (0..MAX_RECALLED_FACTS)
            .flat_map(|place| nearest.get(place).into_iter().chain(by_words.get(place)));
        let mut seen = HashSet::new();
        let facts = in_turn.filter(|fact| seen.insert(fact.id)).take(MAX_RECALLED_FACTS).map(|fact| {
            json!({"text": fact.text, "by": fact.agent, "on": convoke_store::rfc3339(fact.time).get(..10)})
        });
        let value = Arc::new(facts.collect());
        let mut event =
            Event::CallEnded { call, value, verbatim: None, version: None, error: None, ms: Millis(0) };
        if let Err(error) = by_meaning {
            add_note(&mut event, &self.mask(format!("This search was by words alone, because {error}")));
        }
        CallOutcome::Events(vec![event])
    }

    /// A fact gets its vector when it is first searched, so saving one never depends on the embedding model.
    async fn recall_by_meaning(
        &self,
        embedder: &Embedder,
        caller: &str,
        memory: &str,
        query: String,
    ) -> Result<Vec<Memory>, MeaningError> {
        let store = &self.shared.retrying_store;
        let model = embedder.identity();
        let mut facts = store.facts_with_vectors(caller, memory, &model).await?;
        if facts.is_empty() {
            return Ok(Vec::new());
        }
        let mut new: Vec<_> = facts.iter_mut().filter(|(_, vector)| vector.is_none()).collect();
        for batch in new.chunks_mut(embedder.batch_size()) {
            let texts: Vec<_> = batch.iter().map(|(fact, _)| fact.text.clone()).collect();
            let mut rows = Vec::new();
            for ((fact, own), vector) in batch.iter_mut().zip(embedder.embed(&texts).await?) {
                rows.push((fact.id, own.insert(vector.as_bytes().to_vec()).clone()));
            }
            store.set_fact_vectors(&model, rows).await?;
        }
        let Some(wanted) = embedder.embed(&[query]).await?.pop() else { return Ok(Vec::new()) };
        let score = |(fact, vector): (Memory, Option<Vec<u8>>)| {
            Some((Vector::from_bytes(vector?).similarity(&wanted)?, fact))
        };
        let mut scored: Vec<_> = facts.into_iter().filter_map(score).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(scored.into_iter().take(MAX_RECALLED_FACTS).map(|(_, fact)| fact).collect())
    }
}
