//! Keeps the OAuth tokens that must be masked. A server that runs for months gets thousands of them, so each is
//! forgotten some time after it has expired.

use convoke_core::Secrets;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A server may still accept a token for a while after its stated lifetime.
const MARGIN: Duration = Duration::from_secs(3_600);

pub(super) struct LoginSecrets {
    /// The cluster's own secrets.
    configured: Secrets,
    /// When each may be forgotten, if ever.
    kept_until: HashMap<String, Option<Instant>>,
}

impl LoginSecrets {
    pub(super) fn new(configured: Secrets) -> LoginSecrets {
        LoginSecrets { configured, kept_until: HashMap::new() }
    }

    /// Records the secrets of a login that has just been read or written. If one is new, returns everything that must
    /// be masked.
    ///
    /// `lifetime` is the access token's. A refresh token outlasts that, but is read and so recorded before each use.
    pub(super) fn record(
        &mut self,
        secrets: &[&str],
        lifetime: Option<Duration>,
        now: Instant,
    ) -> Option<Secrets> {
        let until = lifetime.and_then(|lifetime| now.checked_add(lifetime.saturating_add(MARGIN)));
        let known = self.kept_until.len();
        self.kept_until.extend(secrets.iter().map(|secret| ((*secret).to_owned(), until)));
        if self.kept_until.len() == known {
            return None;
        }
        self.kept_until.retain(|_, until| until.is_none_or(|until| until > now));
        let mut all = self.configured.clone();
        all.add_all(self.kept_until.keys().map(String::as_str));
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tokens_that_expired_a_while_ago_are_forgotten() {
        let mut configured = Secrets::default();
        configured.add("from-the-file");
        let mut logins = LoginSecrets::new(configured);
        let hour = Duration::from_secs(3_600);
        let start = Instant::now();
        logins.record(&["never-expires"], None, start);
        logins.record(&["lasts-a-week"], Some(hour * 168), start);
        let mut all = None;
        for number in 10..50 {
            all = logins.record(&[&format!("{number}-access"), "refresh"], Some(hour), start + hour * number);
        }
        assert_eq!(
            all.unwrap().mask("from-the-file never-expires lasts-a-week refresh 48-access 47-access".into()),
            "[secret] [secret] [secret] [secret] [secret] 47-access"
        );
        assert!(logins.record(&["49-access", "refresh"], Some(hour), start + hour * 50).is_none());
    }
}
