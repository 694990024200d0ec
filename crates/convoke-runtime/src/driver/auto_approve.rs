//! Grants routine approvals without asking a person, as `--yes` requests.

use crate::{Error, Runtime};
use convoke_core::ItemId;
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};

impl Runtime {
    /// Approves an inbox item if it is routine and `approve_as` is set.
    pub(crate) async fn auto_approve(&self, item: &ItemId, ask: &InboxRequest) -> Result<(), Error> {
        let Some(approver) = &self.shared.options.approve_as else { return Ok(()) };
        if !ask.is_routine() {
            return Ok(());
        }
        match self.shared.retrying_store.decide(item, InboxDecision::approved(None), approver).await {
            // The store refuses if someone else has decided the item first.
            Ok(_) | Err(convoke_store::Error::Refused(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
