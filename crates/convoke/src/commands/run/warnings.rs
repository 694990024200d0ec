//! The warnings that `run` and `chat` give about a request before it starts.

use convoke_core::FileRef;
use convoke_core::data::value::leaves;
use convoke_runtime::Upload;
use convoke_spec::Cluster;
use serde_json::Value;

pub(in crate::commands) fn request_warnings(
    cluster: &Cluster,
    to: &str,
    input: &Value,
    attachments: &[Upload],
) -> Vec<String> {
    let mut warnings = Vec::new();
    // Tools can read any file that is in a workspace.
    let attachments = if cluster.definitions.uses_workspace(to) { &[] } else { attachments };
    warn_of_hidden_input(cluster, input, attachments, &mut warnings);
    warn_of_non_latin_input(cluster, to, input, &mut warnings);
    warnings
}

/// Warns about the parts of a request that the agents will not see as they were given.
fn warn_of_hidden_input(
    cluster: &Cluster,
    input: &Value,
    attachments: &[Upload],
    warnings: &mut Vec<String>,
) {
    if cluster.secrets.mask_value(input.clone()) != *input {
        warnings.push(
            "warning: the input holds the value of one of the cluster's secrets, which is masked. If it \
                 is no secret, list its variable under `not_secret`"
                .into(),
        );
    }
    // The run itself warns of the images that a model is not sent.
    for Upload { name, media_type, bytes, .. } in attachments {
        if !media_type.starts_with("text/")
            && !convoke_documents::is_document(bytes)
            && !FileRef::new(String::new(), media_type.clone(), &[]).is_image()
        {
            warnings.push(format!(
                "warning: models are told only the name of {name}, because it is not text, a document, or a PNG, \
                 JPEG or WebP image"
            ));
        }
    }
}

/// The default embedded model answers a request in a non-Latin script in English, and gets it wrong.
fn warn_of_non_latin_input(cluster: &Cluster, to: &str, input: &Value, warnings: &mut Vec<String>) {
    let is_default_embedded =
        |name: &&str| cluster.is_embedded(name) && cluster.models[*name].model.is_empty();
    if is_mostly_not_latin(input)
        && cluster.definitions.dependencies([to]).models.iter().any(is_default_embedded)
    {
        warnings.push(
            "warning: the embedded model writes only the Latin script, so it will answer this request in \
             English, and is likely to get it wrong. To use another model, set DEEPSEEK_API_KEY and \
             add this to the command:\n  --model deepseek/deepseek-flash"
                .into(),
        );
    }
}

/// Other letters count three times, because one Chinese character says about as much as three Latin
/// letters.
fn is_mostly_not_latin(input: &Value) -> bool {
    let letters = leaves(input).filter_map(Value::as_str).flat_map(str::chars).filter(|c| c.is_alphabetic());
    let (latin, other): (Vec<char>, Vec<char>) =
        letters.partition(|c| matches!(c, 'A'..='\u{24F}' | '\u{1E00}'..='\u{1EFF}'));
    other.len() * 3 > latin.len()
}
