//! Where skills come from: the usual folders, the starter library and git.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use std::process::Command;

fn names(project: &Project) -> Vec<String> {
    list(&project.json(0, &["skill", "list"])).iter().map(|skill| text(&skill["name"])).collect()
}

#[test]
fn real_skills_load_as_they_are_and_nothing_is_skipped_silently() {
    let project = unscripted("agents: {a: {instructions: Work.}}");
    project.write(
        ".agents/skills/bom/SKILL.md",
        "\u{feff}---\r\nname: bom\r\ndescription: a: b\r\nmetadata: {n: 1}\r\n---\r\nBody",
    );
    project.write(
        ".agents/skills/bom/inner/skill.md",
        "---\nname: Inner Skill\ndescription: >\n  Folded\n  text\nargument-hint: [a] [b]\n---\n",
    );
    project.write(
        ".claude/skills/.hidden/nameless/SKILL.md",
        "---\ndescription: d\noutput: a short report\n---\n",
    );
    project.write(".claude/skills/bare/SKILL.md", "# No frontmatter");
    project.write(".claude/skills/twin/SKILL.md", "---\nname: bom\ndescription: d\n---\n");
    std::os::unix::fs::symlink("../../.agents/skills/bom", project.path(".claude/skills/bom")).unwrap();
    std::os::unix::fs::symlink("gone", project.path(".claude/skills/dangling")).unwrap();
    std::os::unix::fs::symlink(".", project.path(".claude/skills/loop")).unwrap();
    assert_eq!(names(&project), ["bom", "Inner Skill", "nameless"]);
    for command in [&["skill", "list"][..], &["check", "--offline"]] {
        let said = project.convoke(command).exits(0).says(&[
            "inner/skill.md: other hosts look only for SKILL.md",
            "bare/SKILL.md: it was not loaded, because it has no frontmatter",
            "twin: it is not used",
            "dangling: this link leads nowhere",
        ]);
        assert!(!said.stderr.contains(".claude/skills/bom: it is not used"));
    }
}

#[test]
fn the_starter_library_is_asked_for_is_clean_and_gives_way_to_a_project() {
    let project = unscripted(
        "mcp_servers: {web: {builtin: web}, shell: {builtin: shell, root: work}}\
         \nagents: {a: {instructions: Work., skills: full-stack}}",
    );
    project.convoke(&["check"]).exits(2).says(&["It is in the starter library"]);
    project.edit("agents:", "skills: [{builtin: starter}]\nagents:");
    project.convoke(&["check"]).exits(0).says(&["3 skills"]);
    project.convoke(&["skill", "check", "--strict"]).exits(0).says(&["12 skills: 0 errors, 0 warnings"]);
    project.convoke(&["skill", "new", "code-review", "--from", "code-review"]).exits(0);
    let listed = project.json(0, &["skill", "list", "code-*"]);
    assert!(text(&listed[0]["path"]).ends_with(".agents/skills/code-review"), "{listed}");
    project.convoke(&["skill", "check", "--strict"]).exits(0);
}

fn git(project: &Project, args: &str) -> String {
    let mut git = Command::new("git");
    git.current_dir(project.path("skills"))
        .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
        .args(args.split(' '));
    let output = git.output().expect("the tests need git");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

fn release(project: &Project, version: &str) -> String {
    skill(project, "rules", "", version);
    ["init -q -b main", "add .", &format!("commit -qm {version}"), &format!("tag -a {version} -m {version}")]
        .iter()
        .for_each(|args| drop(git(project, args)));
    git(project, "rev-parse HEAD")
}

fn from_git() -> Project {
    Project::new(
        "skills: [{git: ./skills, ref: main}]\nagents: {a: {instructions: Work., preload: rules}}",
        |seen| Reply::text(seen.system.lines().last().unwrap_or_default()),
    )
}

#[test]
fn a_git_source_stays_at_its_lock_works_offline_and_goes_back_in_one_edit() {
    let project = from_git();
    let first = release(&project, "v1");
    assert_eq!(project.run(0)["output"], "v1");
    let second = release(&project, "v2");
    // Another machine has the lock file and no cache.
    std::fs::remove_dir_all(project.path("cache")).unwrap();
    assert_eq!(project.run(0)["output"], "v1");
    let update = project.json(0, &["skill", "update"]);
    assert_eq!([text(&update[0]["previous"]), text(&update[0]["commit"])], [first.clone(), second.clone()]);
    contains(&project.read("skills.lock"), &[&second]);
    for (from, to, version) in
        [("main", "v1", "v1"), ("v1", &second[..9], "v2"), (&second[..9], &first, "v1"), (&first, "v2", "v2")]
    {
        project.edit(&format!("ref: {from}"), &format!("ref: {to}"));
        assert_eq!(project.run(0)["output"], version);
    }

    std::fs::remove_dir_all(project.path("skills")).unwrap();
    assert_eq!(project.run(0)["output"], "v2");
    project.convoke(&["skill", "update"]).exits(2).says(&["cannot fetch ./skills at v2"]);
    contains(&project.read("skills.lock"), &[&second]);
    project.edit("ref: v2", "ref: v1");
    assert_eq!(project.run(0)["output"], "v1");
    project.write("skills.lock", project.read("skills.lock").replace(&first, "../.."));
    project.convoke(&["check"]).exits(2).says(&["names no commit", "skill update"]);
}

#[test]
fn a_url_or_a_ref_cannot_become_an_option_or_a_command() {
    let project = from_git();
    std::fs::create_dir(project.path("skills")).unwrap();
    std::os::unix::fs::symlink(project.folder(), project.path("skills/out")).unwrap();
    release(&project, "v1");
    let touch = format!("touch {}", project.path("touched").display());
    for (source, why) in [
        (format!("git: '--upload-pack={touch}'"), "not a git URL"),
        (format!("git: 'ext::{touch}'"), "not a git URL"),
        (format!("git: ./skills, ref: '--upload-pack={touch}'"), "not a tag"),
        ("git: ./skills, ref: 'main:refs/heads/x'".into(), "not a tag"),
        ("git: ./skills, ref: v9".into(), "cannot fetch ./skills at v9"),
        ("git: ./skills, path: ../..".into(), "inside the repository"),
        ("git: ./skills, path: out".into(), "has no folder out"),
    ] {
        project.set_cluster(&format!("skills: [{{{source}}}]\nagents: {{a: {{instructions: Work.}}}}"));
        project.convoke(&["check", "--offline"]).exits(2).says(&[why]);
    }
    assert!(!project.path("touched").exists() && !project.path("skills.lock").exists());
}

#[test]
fn a_test_compares_the_working_copy_with_a_tag() {
    let project = from_git();
    project.edit("{git: ./skills, ref: main}", "skills");
    release(&project, "v1");
    skill(&project, "rules", "", "reworded");
    project.write(
        "skills/rules/tests/test_cases.yaml",
        "cases: [{name: says it, input: Go., expect: {contains: v1}}]",
    );
    project
        .convoke(&["skill", "test", "--against", "v1"])
        .exits(1)
        .says(&["differs  rules: says it  0/1 and 1/1 [v1]"]);
}

#[test]
fn cluster_files_in_one_folder_keep_their_own_pins() {
    let project = from_git();
    release(&project, "v1");
    assert_eq!(project.run(0)["output"], "v1");
    release(&project, "v2");
    project.write("other.yaml", "skills: [{git: ./skills, ref: v1}]");
    project.convoke(&["skill", "list", "-f", "other.yaml"]).exits(0);
    project.write("other.yaml", "skills: [{git: ./skills, ref: main}]");
    assert_eq!(list(&project.json(0, &["skill", "update", "-f", "other.yaml"])).len(), 1);
    let lock = project.read("skills.lock");
    assert_eq!(project.run(0)["output"], "v1");
    assert_eq!(project.read("skills.lock"), lock);
}

#[test]
fn a_cluster_file_without_a_pin_of_its_own_starts_from_anothers() {
    let project = from_git();
    let first = release(&project, "v1");
    project.run(0);
    release(&project, "v2");
    std::fs::rename(project.path("cluster.yaml"), project.path("team.yaml")).unwrap();
    let lock = project.read("skills.lock");
    assert_eq!(project.json(0, &["run", "-f", "team.yaml", "Go."])["output"], "v1");
    project.write("skills.lock", lock);
    assert_eq!(project.json(0, &["skill", "update", "-f", "team.yaml"])[0]["previous"], first);
    assert_eq!(project.json(0, &["run", "-f", "team.yaml", "Go."])["output"], "v2");
}

#[test]
fn a_comparison_keeps_to_the_sources_folder_and_goes_on_past_new_and_unusable_skills() {
    let project = from_git();
    project.edit("ref: main", "ref: main, path: stable");
    let write = |path: &str, more: &str, body: &str| {
        project
            .write(&format!("skills/{path}/SKILL.md"), format!("---\ndescription: d\n{more}\n---\n{body}"));
        project.write(
            &format!("skills/{path}/tests/test_cases.yaml"),
            "cases: [{input: Go., expect: {contains: good}}]",
        );
    };
    write("stable/same", "", "good");
    write("wip/same", "", "bad");
    write("stable/mended", "dependencies: gone", "good");
    release(&project, "v1");
    write("stable/mended", "", "good");
    write("stable/added", "", "good");
    release(&project, "v2");
    let said = project.convoke(&["skill", "test", "--against", "v1"]).exits(0).says(&[
        "v1 has no version that loads of `added`",
        "`mended` is not compared",
        "3/3",
        "1/1",
    ]);
    assert!(!said.stdout.contains("differs"), "{}", said.stdout);
    project.convoke(&["skill", "test", "added", "--against", "v1"]).exits(2);
}

#[test]
fn a_skills_samples_neither_block_it_nor_take_the_place_of_another() {
    let project = unscripted("skills: [skills]\nagents: {a: {instructions: Work.}}");
    skill(&project, "maker", "", "");
    skill(&project, "refunds", "", "");
    project.write("skills/maker/templates/SKILL.md", "A template.");
    project.write("skills/maker/samples/refunds/SKILL.md", "---\ndescription: A sample.\n---\n");
    assert!(text(&project.json(0, &["skill", "list", "refunds"])[0]["path"]).ends_with("skills/refunds"));
    project.convoke(&["skill", "check"]).exits(0).says(&["it lies inside a skill", "it has no frontmatter"]);
}

#[test]
fn a_skill_that_is_listed_among_software_is_not_dropped_silently() {
    let project = unscripted("skills: [skills]\nagents: {a: {instructions: Work.}}");
    skill(&project, "base", "", "");
    skill(&project, "top", "dependencies: base pandas>=2", "");
    project.convoke(&["check", "--offline"]).exits(0).says(&["the skill `base` does not load with it"]);
}
