//! Classifies a provider's error, whether it came as an HTTP status or inside a stream. Few providers give a code
//! for the cases that matter, and no two word them alike, so the known phrases are listed here.

use super::ProviderError;
use convoke_core::config::provider::Quirks;
use convoke_core::data::text::clip;
use convoke_core::data::value::to_text;
use reqwest::header::HeaderMap;
use serde_json::Value;
use std::time::Duration;

const INVALID_TOOL_CALL: &[&str] =
    &["tool_use_failed", "output_parse_failed", "error parsing tool call", "failed to parse tool call"];
const FILTERED: &[&str] = &[
    "content_filter",
    "content_policy",
    "invalid_prompt",
    "data_inspection_failed",
    "datainspectionfailed",
    "content exists risk",
    "sensitivecontent",
    "new_sensitive",
    "input was flagged",
    "敏感内容",
];
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "context length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input token count",
    "range of input length",
    "request_too_large",
    "model token limit",
    "maximum prompt length",
    "prompt exceeds max length",
    "exceed max message tokens",
    "max_seq_len",
    "max_prompt_tokens",
    "reduce the length of the messages",
    "prompt 超长",
];
const NO_BALANCE: &[&str] = &[
    "credit balance is too low",
    "insufficient balance",
    "balance is insufficient",
    "exceeded_current_quota_error",
    "arrearage",
    "accountoverdue",
    "billing_hard_limit",
    "billing_error",
    "used all available credits",
    "余额不足",
    "欠费",
];
const WRONG_KEY: &[&str] = &["api_key_invalid", "invalid_api_key", "incorrect api key", "login fail"];
const UNKNOWN_MODEL: &[&str] = &[
    "model_not_found",
    "invalid_model",
    "model not exist",
    "model not found",
    "model does not exist",
    "not a valid model",
    "unknown model",
    "supported api model names",
    "model_decommissioned",
    "模型不存在",
];
/// The HTTP status that an error inside a stream would have had, by a phrase in its type, code or
/// message.
const STATUS_IN_STREAM: &[(&str, u16)] = &[
    ("rate_limit", 429),
    ("rate limit", 429),
    ("insufficient_quota", 429),
    ("resource_exhausted", 429),
    ("throttl", 429),
    ("authentication_error", 401),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("invalid_request", 400),
    ("invalid_argument", 400),
    ("invalid_parameter", 400),
    ("invalid params", 400),
];

/// The parts of an error's body that are needed to classify it.
struct ErrorBody {
    /// The message to show to a person.
    message: String,
    /// The message and the error's codes in lower case, for matching against the phrases.
    search_text: String,
    status: Option<u16>,
    wait: Option<Duration>,
}

/// Classifies a response whose status is not a success.
pub(crate) fn from_response(status: u16, headers: &HeaderMap, body: &str, quirks: &Quirks) -> ProviderError {
    let json = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));
    let mut error_body = ErrorBody::read(json.get(0).unwrap_or(&json));
    error_body.wait = wait_in_headers(headers).or(error_body.wait);
    let what = format!("answered {status}: {}", error_body.message);
    error_body.classify(status, what, quirks)
}

/// Returns the error inside an event of a successful response, if there is one.
pub(crate) fn error_in_event(event: &Value, quirks: &Quirks) -> Option<ProviderError> {
    let minimax_code = event["base_resp"]["status_code"].as_i64().unwrap_or(0);
    let is_whole_error = event["type"] == "error" || event["object"] == "error" || event["success"] == false;
    let has_error = |holder: &&Value| {
        holder["error"].is_object() || holder["error"].as_str().is_some_and(|text| !text.is_empty())
    };
    let holder = match [event, &event["response"], &event["choices"][0]].into_iter().find(has_error) {
        Some(holder) => holder,
        None if minimax_code != 0 => &event["base_resp"],
        None if is_whole_error => event,
        None => return None,
    };
    let error_body = ErrorBody::read(holder);
    let status_from_text =
        STATUS_IN_STREAM.iter().find(|(phrase, _)| error_body.search_text.contains(phrase));
    let status = error_body.status.or(status_from_text.map(|(_, status)| *status)).unwrap_or(500);
    let what = format!("sent an error: {}", error_body.message);
    Some(error_body.classify(status, what, quirks))
}

impl ErrorBody {
    fn read(body: &Value) -> ErrorBody {
        let error = if body["error"].is_object() { &body["error"] } else { body };
        let texts =
            [&error["message"], &error["error"], &error["detail"], &error["msg"], &error["status_msg"]];
        let mut message = describe(texts.into_iter().find(|text| !text.is_null()).unwrap_or(body));
        let mut codes = ["type", "code", "status"].map(|key| to_text(&error[key]).into_owned()).join(" ");
        // OpenRouter says only that the provider failed, and passes that provider's own body on.
        let raw = &error["metadata"]["raw"];
        if !raw.is_null() {
            let inner = serde_json::from_str(&to_text(raw)).unwrap_or_else(|_| raw.clone());
            let inner = ErrorBody::read(&inner);
            message = format!("{message}: {}", inner.message);
            codes += &inner.search_text;
        }
        if let Some(field) = error["param"].as_str().filter(|field| !field.is_empty())
            && !message.contains(field)
        {
            message = format!("{message} (in `{}`)", clip(field, 200));
        }
        let details = error["details"].as_array().map(Vec::as_slice).unwrap_or_default();
        codes.extend(details.iter().filter_map(|detail| detail["reason"].as_str()));
        let search_text = format!("{message} {codes}").to_lowercase();
        let retry_delay = details.iter().find_map(|detail| duration(detail["retryDelay"].as_str()?));
        let status = ["code", "status_code", "status", "http_code"]
            .into_iter()
            .filter_map(|key| to_text(&error[key]).parse().ok())
            .find(|status| (400..600).contains(status));
        ErrorBody {
            wait: retry_delay.or_else(|| wait_in_message(&search_text)),
            message,
            search_text,
            status,
        }
    }

    fn classify(self, status: u16, what: String, quirks: &Quirks) -> ProviderError {
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| self.search_text.contains(phrase));
        // DashScope gives its limit for each minute the code that OpenAI gives an empty account.
        let is_throttled = quirks.quota_means_rate_limit || mentions(&["#token-limit"]);
        let wait = self.wait;
        match status {
            _ if mentions(INVALID_TOOL_CALL) => ProviderError::InvalidToolCall(self.message),
            _ if mentions(FILTERED) => ProviderError::Refusal(what),
            // One request that is larger than the limit for a whole minute is not helped by waiting.
            _ if status == 413 || mentions(&["request too large"]) => ProviderError::PromptTooLong(what),
            _ if status != 429 && mentions(TOO_LONG) => ProviderError::PromptTooLong(what),
            _ if status == 402 || mentions(NO_BALANCE) => ProviderError::NoBalance(what),
            _ if mentions(&["insufficient_quota"]) && !is_throttled => ProviderError::NoBalance(what),
            _ if mentions(UNKNOWN_MODEL) => ProviderError::NotFound(what),
            _ if matches!(status, 401 | 403) || mentions(WRONG_KEY) => ProviderError::Unauthorized(what),
            // OpenRouter answers so when no provider of the model takes a field of the request.
            404 if mentions(&["no endpoints found that"]) => ProviderError::BadRequest(what),
            300..400 | 404 | 405 => ProviderError::NotFound(what),
            429 => ProviderError::RateLimit { what, wait },
            408 | 409 | 425 | 498 | 500.. => ProviderError::Temporary { what, wait },
            _ => ProviderError::BadRequest(what),
        }
    }
}

/// Formats a message as one line of at most 500 characters. A list of validation errors also repeats the
/// request, and that part is left out.
fn describe(message: &Value) -> String {
    let errors = message.as_array().or(message["detail"].as_array());
    let text = match errors {
        Some(errors) => {
            let describe_one = |error: &Value| match error["msg"].as_str() {
                Some(why) => format!("{}: {why}", error["loc"]),
                None => to_text(error).into_owned(),
            };
            errors.iter().map(describe_one).collect::<Vec<_>>().join("; ")
        }
        None => to_text(message).into_owned(),
    };
    let line = text.split_whitespace().take(200).collect::<Vec<_>>().join(" ");
    clip(&line, 500).trim_end_matches('.').to_owned()
}

fn duration(text: &str) -> Option<Duration> {
    text.trim_end_matches(['.', ',', ')']).parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

/// Reads a delay from text such as "try again in 1m2.5s" or "retry after 8 seconds".
fn wait_in_message(search_text: &str) -> Option<Duration> {
    let openings = ["try again in ", "try again after ", "retry in ", "retry after "];
    let (_, rest) = openings.into_iter().find_map(|opening| search_text.split_once(opening))?;
    let words: Vec<_> = rest.split(' ').take(2).collect();
    duration(&words.join(" ")).or_else(|| duration(words.first()?))
}

fn wait_in_headers(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds_until = |date| {
        let time = jiff::fmt::rfc2822::parse(date).ok()?.timestamp();
        Some(time.duration_since(jiff::Timestamp::now()).as_secs_f64())
    };
    let milliseconds = header("retry-after-ms").and_then(|text| text.parse::<f64>().ok());
    let seconds = match milliseconds {
        Some(milliseconds) => milliseconds / 1000.0,
        None => header("retry-after").and_then(|text| text.parse().ok().or_else(|| seconds_until(text)))?,
    };
    Duration::try_from_secs_f64(seconds.max(0.0)).ok()
}
