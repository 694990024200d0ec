//! What a caller can do with conversations, whichever protocol it speaks: send messages, and read and delete threads.

use super::Service;
use super::auth::Caller;
use super::pool::Slot;
use crate::error::{ApiError, Result};
use convoke_core::RunId;
use convoke_core::data::text::clip;
use convoke_runtime::{Delivery, MessageRequest};
use convoke_store::{Scope, Thread, ThreadKey, ThreadWithRuns};

impl Service {
    /// Sends a message to a run or a thread. It is on disk when this returns.
    pub(crate) async fn send_message(
        &self,
        caller: &Caller,
        mut message: MessageRequest,
    ) -> Result<(RunId, Delivery)> {
        caller.require_scope(Scope::Run)?;
        let current = self.current();
        let mut owner = caller.name.clone();
        if let Some(run) = &message.run {
            let head = self.find_run_to_change(caller, run.as_str()).await?;
            message.run = Some(head.run);
            owner = head.caller;
        }
        if let Some(to) = &message.request.to {
            caller.require_agent(&current.runtime.target(Some(to))?.label())?;
        }
        message.by.clone_from(&caller.audit_name);
        message.request.caller.clone_from(&caller.name);
        message.request.user.clone_from(&caller.user);
        message.request.visible = self.run_access(caller).targets;

        // A full queue refuses only a new run. "Stop" must still reach a run that is at work.
        let reservation = self.admit(&owner);
        message.may_not_start = reservation.is_err();
        message.request.queued =
            !reservation.as_ref().is_ok_and(|reservation| reservation.slot == Slot::Worker);
        let service = self.clone();
        // This is spawned, so that a stored run reaches its worker even if the caller disconnects now.
        let sending = tokio::spawn(async move {
            let sent = match (current.runtime.send_message(message).await, reservation) {
                (Err(convoke_runtime::Error::NoRoom), Err(refusal)) => return Err(refusal),
                (Ok(sent), Ok(reservation)) if sent.delivery == Delivery::Started => {
                    let run = sent.run.run.clone();
                    reservation.schedule(current, sent.run);
                    return Ok((run, Delivery::Started));
                }
                (sent, _) => sent?,
            };
            service.wake_run(&sent.run.run, &owner);
            Ok((sent.run.run, sent.delivery))
        });
        let (run, delivery) = sending.await.map_err(ApiError::unavailable)??;
        // Another token of the same caller may have used the key, for a run that this one may not see.
        if delivery == Delivery::Repeated
            && self.find_run(caller, run.as_str()).await.is_err_and(|error| error.status == 404)
        {
            return Err(ApiError::new(409, "refused", "the key belongs to another message. Use a new key"));
        }
        Ok((run, delivery))
    }

    pub(crate) async fn list_threads(
        &self,
        caller: &Caller,
        search: Option<String>,
        before: Option<String>,
        limit: u32,
    ) -> Result<Vec<Thread>> {
        caller.require_scope(Scope::Read)?;
        Ok(self.store.threads(&self.run_access(caller), search, before, limit).await?)
    }

    /// `owner` is the thread's caller, if that is another that the token covers.
    pub(crate) async fn read_thread(
        &self,
        caller: &Caller,
        owner: Option<String>,
        name: &str,
        before: Option<String>,
        limit: u32,
    ) -> Result<ThreadWithRuns> {
        caller.require_scope(Scope::Read)?;
        let key = self.thread_key(caller, owner, name)?;
        self.store.thread(key, before, limit).await?.ok_or_else(|| no_thread(name))
    }

    /// Returns the runs that were deleted.
    pub(crate) async fn delete_thread(
        &self,
        caller: &Caller,
        owner: Option<String>,
        name: &str,
    ) -> Result<Vec<RunId>> {
        caller.require_scope(Scope::Run)?;
        let key = self.thread_key(caller, owner, name)?;
        if self.store.thread(key.clone(), None, 0).await?.is_none() {
            return Err(no_thread(name));
        }
        if !caller.acts_for(&key.caller) {
            return Err(ApiError::forbidden("this token may only read and approve another caller's runs"));
        }
        Ok(self.store.delete_thread(key).await?)
    }

    fn thread_key(&self, caller: &Caller, owner: Option<String>, name: &str) -> Result<ThreadKey> {
        let owner = owner.unwrap_or_else(|| caller.name.clone());
        if !caller.can_see_runs_of(&owner) {
            return Err(no_thread(name));
        }
        let name = self.current().cluster().secrets.mask(name.into());
        Ok(ThreadKey {
            caller: owner,
            user: caller.user.clone(),
            name,
            visible: self.run_access(caller).targets,
        })
    }
}

fn no_thread(name: &str) -> ApiError {
    ApiError::not_found(format!("there is no thread `{}`", clip(name, 80)))
}
