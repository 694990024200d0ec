//! The completion script, as bash runs it.

use crate::team::*;
use std::process::Command;

#[test]
fn bash_completes_commands_examples_and_states() {
    let project = unscripted("");
    project.write("script", project.convoke(&["completions", "bash"]).exits(0).stdout);
    let complete = r#"source ./script; COMP_WORDS=("$0" "$@"); COMP_CWORD=$#
        _convoke "$0" "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; printf %s "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("convoke ru", "run runs"),
        ("convoke init d", "dashboard dev-team"),
        ("convoke runs --state w", "waiting_subagent waiting_event"),
    ] {
        let mut bash = Command::new("bash");
        let done = bash.args(["-c", complete]).args(typed.split(' ')).current_dir(project.folder()).output();
        assert_eq!(String::from_utf8(done.unwrap().stdout).unwrap(), offered, "{typed}");
    }
}
