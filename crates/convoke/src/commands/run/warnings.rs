//! The warnings that `run` gives about a request before it starts.

use crate::output;
use convoke_core::File;
use convoke_core::data::value::leaves;
use convoke_runtime::Upload;
use convoke_spec::Cluster;
use serde_json::Value;

/// Warns about the parts of a request that the agents will not see as they were given.
pub(super) fn warn_of_hidden_input(cluster: &Cluster, input: &Value, attachments: &[Upload]) {
    if cluster.secrets.mask_value(input.clone()) != *input {
        output::note(
            "warning: the input holds the value of one of the cluster's secrets, which is masked. If it \
                 is no secret, list its variable under `not_secret`",
        );
    }
    // The run itself warns of the images that a model is not sent.
    for Upload { name, media_type, .. } in attachments {
        if !media_type.starts_with("text/") && !File::new(String::new(), media_type.clone(), &[]).is_image() {
            output::note(&format!(
                "warning: models are told only the name of {name}, because it is neither text nor a PNG, JPEG or \
                 WebP image"
            ));
        }
    }
}

/// The default embedded model answers a request in a non-Latin script in English, and gets it wrong.
pub(super) fn warn_of_non_latin_input(cluster: &Cluster, to: &str, input: &Value) {
    let is_default_embedded =
        |name: &&str| cluster.is_embedded(name) && cluster.models[*name].model.is_empty();
    if is_mostly_not_latin(input)
        && cluster.definitions.dependencies([to]).models.iter().any(is_default_embedded)
    {
        output::note(
            "warning: the embedded model writes only the Latin script, so it will answer this request in \
             English, and is likely to get it wrong. To use another model, set DEEPSEEK_API_KEY and \
             add this to the command:\n  --model deepseek/deepseek-flash",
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
