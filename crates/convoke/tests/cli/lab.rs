//! Setting up `lab.py`, the server with awkward habits.

use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply, python, wait_until};

/// `keys` go into the entry of the server `lab`, which is on stdio.
pub(crate) fn scripted_lab(
    keys: &str,
    rest: &str,
    script: impl Fn(&ReceivedRequest) -> Reply + Send + Sync + 'static,
) -> Project {
    let project = Project::new(
        &format!("mcp_servers: {{lab: {{command: '${{PYTHON}}', args: [-IS, lab.py], {keys}}}}}\n{rest}"),
        script,
    );
    project.write("lab.py", include_str!("lab.py"));
    project
}

/// With one workflow of these steps.
pub(crate) fn lab(keys: &str, steps: &str) -> Project {
    scripted_lab(
        keys,
        &format!("workflows: {{w: {{steps: {{{steps}}}, result: '{{{{ steps }}}}'}}}}"),
        |_| Reply::error(400, "this test calls no model"),
    )
}

/// The same over HTTP, beside the `shop`. `mode` is a variable for the server to start with.
pub(crate) fn lab_at_url(mode: &str, keys: &str, steps: &str) -> (Project, Running) {
    let project = lab("", steps);
    let server = serve_lab(&project, mode, keys);
    (project, server)
}

/// Moves a project's lab from stdio to HTTP.
pub(crate) fn serve_lab(project: &Project, mode: &str, keys: &str) -> Running {
    let mut server = std::process::Command::new(python());
    server.args(["-IS", "lab.py", "http"]).env(mode, "1").current_dir(project.folder());
    let server = Running::start(server);
    wait_until("the server listens", || project.read("port").ends_with('\n'));
    let url = format!("http://127.0.0.1:{}/mcp", project.read("port").trim());
    project.edit(
        "lab: {command: '${PYTHON}', args: [-IS, lab.py], ",
        &format!("shop: {{command: '${{PYTHON}}', args: [-IS, shop.py]}}, lab: {{url: '{url}', {keys}"),
    );
    server
}

/// How often the server has logged this line.
pub(crate) fn logged(project: &Project, line: &str) -> usize {
    project.lines("log").iter().filter(|logged| *logged == line).count()
}

/// Steps that call the lab before and after the file `go` appears.
pub(crate) const BEFORE_AND_AFTER: &str = "a: {tool: lab.token}, wait: {needs: a, tool: shop.echo, args: \
    {hold: go}}, b: {needs: wait, tool: lab.token}";

/// Runs [`BEFORE_AND_AFTER`], and writes a file for the server in between.
pub(crate) fn run_with_change(project: &Project, file: &str, content: &str) -> Done {
    drop(std::fs::remove_file(project.path("go")));
    let (waits, running) = (project.calls("echo"), project.spawn(&["run", "--json"]));
    project.wait_for_calls("echo", waits + 1);
    project.write(file, content);
    project.write("go", "");
    running.wait()
}
