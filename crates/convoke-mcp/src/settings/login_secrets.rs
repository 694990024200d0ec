//! Keeps the OAuth tokens that must be masked. A server that runs for months refreshes them thousands of times, so each
//! account keeps only its latest.

use convoke_core::Secrets;
use indexmap::IndexSet;
use std::collections::HashMap;

/// A client secret, and the access and refresh tokens of an account's last four grants.
const KEPT_PER_ACCOUNT: usize = 9;

pub(super) struct LoginSecrets {
    /// The cluster's own secrets.
    configured: Secrets,
    /// The one that was seen last is at the end.
    by_account: HashMap<String, IndexSet<String>>,
}

impl LoginSecrets {
    pub(super) fn new(configured: Secrets) -> LoginSecrets {
        LoginSecrets { configured, by_account: HashMap::new() }
    }

    /// Records the secrets that an account has now. If one is new, returns everything that must be masked.
    pub(super) fn record(&mut self, account: &str, current: &[&str]) -> Option<Secrets> {
        let mut has_new = false;
        for secret in current {
            let kept = self.by_account.entry(account.into()).or_default();
            has_new |= !kept.shift_remove(*secret);
            kept.insert((*secret).into());
            if kept.len() > KEPT_PER_ACCOUNT {
                kept.shift_remove_index(0);
            }
        }
        has_new.then(|| {
            let mut all = self.configured.clone();
            all.add_all(self.by_account.values().flatten().map(String::as_str));
            all
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tokens_that_were_replaced_long_ago_are_forgotten() {
        let mut configured = Secrets::default();
        configured.add("from-the-file");
        let mut logins = LoginSecrets::new(configured);
        let mut all = logins.record("quiet", &["never-refreshed"]);
        for grant in 10..50 {
            all = logins.record("busy", &[&format!("{grant}-access"), "lasting-refresh"]);
        }
        assert_eq!(
            all.unwrap()
                .mask("from-the-file never-refreshed lasting-refresh 49-access 46-access 10-access".into()),
            "[secret] [secret] [secret] [secret] [secret] 10-access"
        );
        assert!(logins.record("busy", &["49-access", "lasting-refresh"]).is_none());
    }
}
