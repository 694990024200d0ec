//! A loaded skill's whole folder, as the shell sees it.

use super::*;

#[test]
fn a_skill_is_whole_read_only_and_as_it_was_when_the_run_began() {
    let project = team("skills: [skills]");
    project.edit("ask_user: true", "ask_user: true, skills: ['*']");
    skill(&project, "poster", "", "Run scripts/draw.py.");
    skill(&project, "other", "", "Not loaded.");
    project.write("skills/poster/fonts/a.ttf", b"\0\xff\r\n");
    project.write("skills/poster/core/ink.py", "COLOUR = 'red'\r\n");
    project.write("skills/poster/scripts/size.py", "WIDTH = 3");
    project.write(
        "skills/poster/scripts/draw.py",
        "import pathlib, size\nfrom core.ink import COLOUR\nfrom scripts.size import WIDTH\n\
         print(COLOUR, WIDTH, (pathlib.Path(__file__).parents[1] / 'fonts/a.ttf').read_bytes().hex())",
    );
    let calls = [
        json!(["load_skill", {"name": "poster"}]),
        json!(["ask_user", {"question": "Ready?"}]),
        json!(["shell__run_script", {"skill": "poster", "script": "scripts/draw.py"}]),
        sh(
            "python3 -c 'import core.ink' && head -n 2 $SKILLS/poster/SKILL.md; wc -c < $SKILLS/poster/core/ink.py",
        ),
        sh("echo > $SKILLS/poster/core/ink.py || cat $SKILLS/other/SKILL.md"),
    ];
    project.json(3, &["run", &request(&calls)]);
    project.write("skills/poster/fonts/a.ttf", "changed");
    project.json(0, &["answer", &project.item("question"), "Yes."]);
    project.json(0, &["prune", "--older-than", "0s"]);
    let shown = results(&project.resume(0));
    contains(&shown[0], &["`$SKILLS/poster`"]);
    assert_eq!(stdout(&shown[2]), "red 3 00ff0d0a\n");
    assert_eq!(stdout(&shown[3]), "---\nname: poster\n16\n");
    contains(&shown[4], &["Permission denied", "No such file"]);
}
