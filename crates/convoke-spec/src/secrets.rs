//! The heuristics that decide which names and values are treated as secrets.

use crate::syntax::yaml::normalize_key;
use percent_encoding::percent_decode_str;

/// A name that ends in one of these words is taken to hold a secret.
const SECRET_WORDS: &str = "key token secret password passwd pass pwd pw passphrase credential credentials \
    auth authcode authorization cookie pin otp passcode accesscode";
/// Endings that finish with a secret word and do not mean a secret.
const HARMLESS_ENDINGS: &str = "bypass compass spin sortkey projectkey partitionkey spacekey cachekey";
/// Words that make a number a setting or an id, even next to a secret word, as in `TOKEN_LIMIT`.
const NUMBER_WORDS: &str = "id limit max min count size length budget quota ttl timeout expiry expires lifetime \
    interval seconds ms port version";
/// What people write where a key or a password is required but unused. Masking one of these would change
/// every text that contains the word.
const PLACEHOLDERS: &str = "ollama lmstudio vllm llamacpp localai litellm openai none null empty dummy placeholder unused \
    notneeded notrequired nokey anything changeme default example sample testing development production required optional \
    enabled disabled password secret postgres postgresql mariadb mongodb rabbitmq minioadmin";

/// The longest run of letters that counts as a word. Email services issue passwords of 16 letters.
const MAX_WORD_LETTERS: usize = 15;

/// What the position of a variable in the file says about its value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sensitivity {
    /// A key such as `api_key`, or a URL's password.
    Secret,
    /// `env`, `headers` or a URL's query, which hold secrets and ordinary settings alike.
    Mixed,
    /// Any other position.
    Plain,
}

/// Returns the parts of the variable's value that must be masked.
pub(crate) fn secrets_in<'a>(name: &str, value: &'a str, sensitivity: Sensitivity) -> Vec<&'a str> {
    let is_secret = if sensitivity == Sensitivity::Secret || sounds_secret(name) {
        !is_placeholder(value)
    } else if is_plain_number(value) {
        names_secret_number(name)
    } else if may_be_credential(name, value) {
        !is_placeholder(value)
    } else {
        sensitivity == Sensitivity::Mixed && !is_ordinary_text(value)
    };
    let mut secrets: Vec<_> = connection_secrets(value).collect();
    if is_secret {
        secrets.push(value);
        // A server may echo the token of `Bearer abc` without its scheme.
        if let Some((scheme, token)) = value.split_once(' ')
            && ["bearer", "basic", "token", "apikey"].contains(&&*normalize_key(scheme))
        {
            secrets.push(token);
        }
    }
    secrets
}

/// Whether a variable with a secret word in the middle of its name holds a secret. `TOKEN_URL` and `KEY_FILE`
/// do not, since their values are an address and a path.
fn may_be_credential(name: &str, value: &str) -> bool {
    let is_path = value.contains('/') && !value.contains(['+', '=']) && is_ordinary_text(value);
    let is_address = is_path || value.contains("://");
    mentions_secret(name) && value.len() >= 8 && !is_address
}

fn is_plain_number(value: &str) -> bool {
    value.parse::<f64>().is_ok() && !value.contains(char::is_alphabetic)
}

/// Whether a number under this name is a secret, as under `PIN_PROD` and `API_KEY2`. Masking any other number would
/// change the ids and amounts in data that contain it.
fn names_secret_number(name: &str) -> bool {
    let is_number_word = |word: &str| NUMBER_WORDS.split(' ').any(|known| word.eq_ignore_ascii_case(known));
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (sounds_secret(name) || mentions_secret(name)) && !name.split(['_', '-']).any(is_number_word)
}

/// Whether a name ends in a secret word, as `api_key` and `X-Auth-Token` do and `max_tokens` does not.
pub(crate) fn sounds_secret(name: &str) -> bool {
    let name = normalize_key(name);
    SECRET_WORDS.split(' ').any(|word| name.ends_with(word))
        && !HARMLESS_ENDINGS.split(' ').any(|ending| name.ends_with(ending))
}

/// Whether a secret word comes before the end of a name, as in `DB_PASSWORD_PROD` and `TOKEN_URL`.
fn mentions_secret(name: &str) -> bool {
    name.match_indices(['_', '-']).any(|(end, _)| sounds_secret(&name[..end]))
}

/// The passwords in a connection string, such as `Server=db;Password=x;` or `host=db password=x`.
fn connection_secrets(value: &str) -> impl Iterator<Item = &str> {
    let pairs =
        value.split(if value.contains(';') { ';' } else { ' ' }).filter_map(|pair| pair.split_once('='));
    pairs
        .filter(|(name, value)| sounds_secret(name) && !is_placeholder(value))
        .map(|(_, value)| value.trim_matches(['\'', '"']))
}

pub(crate) fn is_placeholder(value: &str) -> bool {
    let value = normalize_key(value);
    PLACEHOLDERS.split_whitespace().any(|word| word == value)
}

/// Whether a value is made of words and small numbers, as `production`, `us-east-1` and `/srv/data` are.
fn is_ordinary_text(value: &str) -> bool {
    let is_address =
        value.starts_with('/') || value.split_once('@').is_some_and(|(_, domain)| domain.contains('.'));
    let max_digits = if is_address { 4 } else { 1 };
    let is_word = |piece: &str| {
        let letters = piece.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = piece.len() - letters.len();
        let case_changes = letters
            .as_bytes()
            .windows(2)
            .filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
        match letters.chars().count() {
            0 => digits <= 5,
            _ if piece.len() <= 2 => true,
            count => {
                count <= MAX_WORD_LETTERS
                    && digits <= max_digits
                    && case_changes.count() <= 1
                    && letters.chars().all(char::is_alphabetic)
            }
        }
    };
    let names_secret =
        |piece: &str| SECRET_WORDS.split_whitespace().any(|word| piece.eq_ignore_ascii_case(word));
    let is_path = value.contains('/');
    value
        .split(|c: char| !c.is_alphanumeric())
        .all(|piece| is_word(piece) && (is_path || !names_secret(piece)))
}

/// Returns a URL's password and the query values whose names sound secret, each both as written and
/// percent-decoded.
pub(crate) fn url_secrets(text: &str) -> Vec<String> {
    let Ok(url) = url::Url::parse(text) else { return Vec::new() };
    let pairs =
        url.query().into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    // The user name and the database name are shown everywhere, so a password that equals one of them is not
    // masked.
    let password = url
        .password()
        .filter(|password| *password != url.username() && *password != url.path().trim_start_matches('/'));
    let raw = pairs.filter(|(name, _)| sounds_secret(name)).map(|(_, value)| value).chain(password);
    let raw_and_decoded =
        |value: &str| [value.to_owned(), percent_decode_str(value).decode_utf8_lossy().into()];
    raw.filter(|value| !is_placeholder(value)).flat_map(raw_and_decoded).collect()
}

/// Replaces each value after a secret-sounding key with asterisks, and keeps every byte offset. It works on
/// plain text, so that it also protects a file that does not parse.
pub(crate) fn hide_literal_secrets(source: &str) -> String {
    let mut shown = String::with_capacity(source.len());
    let mut hiding = false;
    for piece in source.split_inclusive([':', '：', '=', ',', '}', '\n']) {
        let word = piece.trim_end_matches([':', '：', '=', ',', '}', '\n']);
        let value = word.trim_start();
        if hiding && value.len() >= 8 && !value.contains("${") && !value.starts_with(['{', '[']) {
            shown.extend([&word[..word.len() - value.len()], &"*".repeat(value.len()), &piece[word.len()..]]);
        } else {
            shown += piece;
        }
        hiding = piece.ends_with([':', '：', '=']) && sounds_secret(word.trim_end_matches(['"', '\'']));
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_ordinary_and_keys_are_not() {
        for value in [
            "production",
            "us-east-1",
            "Asia/Shanghai",
            "http://localhost:8080/v1",
            "Northwind Trading",
            "华东区",
            "gpt-4o-mini",
            "/srv/data2024/in",
            "sales88@example.com",
        ] {
            assert!(is_ordinary_text(value), "{value}");
        }
        for value in [
            "blue$sky42",
            "qwhzkdmvbxtrplsa",
            "ghp_16C7e42F292c",
            "qZxTkPwLmNb",
            "83920174",
            "550e8400-e29b-41d4",
        ] {
            assert!(!is_ordinary_text(value), "{value}");
        }
    }

    #[test]
    fn names_and_connection_strings_show_what_is_secret() {
        assert!(["DB_PW", "MAIL_AUTHCODE", "X-Auth-Token"].into_iter().all(sounds_secret));
        assert!(!["PROXY_BYPASS", "SORT_KEY", "max_tokens"].into_iter().any(sounds_secret));
        assert!(mentions_secret("WECOM_KEY_PROD") && !mentions_secret("NODE_ENV"));
        for text in ["Server=db;Password=Winter!sun;", "host=db password='Winter!sun' user=app"] {
            assert_eq!(connection_secrets(text).collect::<Vec<_>>(), ["Winter!sun"]);
        }
    }

    #[test]
    fn a_plain_number_is_secret_only_if_its_name_says_so() {
        for (name, value, is_secret) in [
            ("ACCOUNT_ID", "4401928375", false),
            ("TOKEN_LIMIT", "100000", false),
            ("AUTH_USER_ID", "440192837512", false),
            ("SHIPPING_CAP", "250000.00", false),
            ("CHAT", "-1001234567890", false),
            ("CARD_PIN", "839201", true),
            ("PIN_PROD", "839201", true),
            ("API_KEY2", "83920174", true),
            ("DB_PASSWORD_PROD", "839201", true),
            ("ACCOUNT_ID", "44e1928375", true),
        ] {
            assert_eq!(secrets_in(name, value, Sensitivity::Mixed) == [value], is_secret, "{name}={value}");
        }
    }

    #[test]
    fn a_secret_word_inside_a_name_counts_unless_the_value_is_an_address_or_a_count() {
        for (name, value, is_secret) in [
            ("DB_PASSWORD_PROD", "x7/Qp2+kLm9=", true),
            ("DB_PASSWORD_PROD", "83920174", true),
            ("TOKEN_URL", "https://login.example.com/a1b2c3", false),
            ("KEY_FILE", "/etc/shop/signing.pem", false),
            ("TOKEN_LIMIT", "10000000", false),
        ] {
            assert_eq!(secrets_in(name, value, Sensitivity::Plain) == [value], is_secret, "{name}={value}");
        }
    }
}
