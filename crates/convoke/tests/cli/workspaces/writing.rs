//! Writing documents and drawing charts.

use super::*;
use std::process::Command;

const REPORT: &str = "# Sales & costs\n\n## Regions\n\n**Note:** <b>plain</b>\n\n1. First\n2. Second\n\n\
    | Region | Amount | Code | Remark |\n|---|---|---|---|\n| East | 1,250.50 | 007 | =1+1 |\n\n## Trend\n\n![Trend](chart.png)\n";

fn writer() -> Project {
    let project = team("");
    project.edit("ask_user: true", "chart: true");
    project
        .write("sales.csv", "Sales in 2026\n\nregion,month,amount\nEast,1,10\nEast,2,\"1,200\"\nWest,1,7\n");
    project
}

fn write(path: &str, content: &str) -> Value {
    json!(["files__write", {"path": path, "content": content}])
}

fn deliver_as(path: &str, format: &str) -> Value {
    json!(["deliver", {"path": path, "as": format}])
}

fn chart(kind: &str, data: &str, more: Value) -> Value {
    let mut args = json!({"type": kind, "data": data, "title": "Sales", "path": "chart.png"});
    args.as_object_mut().expect("an object").extend(more.as_object().expect("an object").clone());
    json!(["chart", args])
}

/// Makes each format of `report` in `out/`.
fn write_all_formats(project: &Project, report: &str) {
    let query = json!(["db__query", {"sql": "SELECT region, sum(amount) AS total FROM sales GROUP BY 1"}]);
    let shown = turn(project, &["--attach", "sales.csv"], &[query, chart("bar", "1.1", json!({}))]);
    contains(&shown[0], &["[Handle: 1.1]"]);
    assert_eq!(shown[1], r#"{"delivered":["chart.png"]}"#);
    let deliveries = ["docx", "PDF", "deck.pptx", "xlsx"].map(|format| deliver_as("r.md", format));
    let shown = turn(project, &["--out", "out"], &[&[write("r.md", report)], &deliveries[..]].concat());
    assert_eq!(
        shown[1..4],
        ["r.docx", "r.pdf", "deck.pptx"].map(|name| json!({"delivered": [name]}).to_string())
    );
}

#[test]
fn a_report_with_an_earlier_turns_chart_is_written_in_every_format() {
    let project = writer();
    write_all_formats(&project, REPORT);
    project.convoke(&["replay", "last"]).exits(0);
    project.edit("files: {builtin: files}", "files: {builtin: files, root: out}");
    let row = "| East | 1,250.50 | 007 | =1+1 |";
    for (path, parts) in [
        ("r.docx", &["# Sales & costs", "2. Second", row, "*Trend*"][..]),
        ("r.pdf", &["# Sales & costs", "<b>plain</b>", "2. Second", row]),
        (
            "deck.pptx",
            &["<!-- slide 3 -->", row, "![Trend]", "Its content is in pictures, which were not read."],
        ),
        ("r.xlsx", &["<!-- sheet Regions -->", row]),
    ] {
        project
            .convoke(&["mcp", "call", "files.read", &json!({"path": path}).to_string()])
            .exits(0)
            .says(parts);
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn libreoffice_and_poppler_read_every_format_in_chinese() {
    let project = writer();
    write_all_formats(&project, &REPORT.replace("East", "华东").replace("**Note:** ", "**要点：**见下表"));
    let run = |program: &str, args: &[&str]| {
        let output = Command::new(program)
            .args(args)
            .current_dir(project.path("out"))
            .env("HOME", project.folder())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    std::fs::rename(project.path("out/r.xlsx"), project.path("out/rows.xlsx")).unwrap();
    run(
        "soffice",
        &["--headless", "--convert-to", "pdf", "--outdir", "opened", "r.docx", "deck.pptx", "rows.xlsx"],
    );
    for name in ["r.pdf", "opened/r.pdf", "opened/deck.pdf", "opened/rows.pdf"] {
        let text = run("pdftotext", &[name, "-"]);
        contains(&text, &["华东", "1,250.50", "007", "=1+1"]);
        if name != "opened/rows.pdf" {
            contains(&text, &["要点：见下表"]);
            contains(&run("pdfimages", &["-list", name]), &["1600"]);
        }
    }
}

#[test]
fn what_a_document_would_lack_is_said() {
    let project = writer();
    let calls = [
        write("r.md", "![Plan](gone.png) 中文"),
        deliver_as("r.md", "docx"),
        deliver_as("r.md", "pdf"),
        deliver_as("r.md", "odt"),
        write("fake.docx", "# Text"),
        deliver("fake.docx"),
        write("t.md", "![Plan](r.md)\n\n| A |\n|---|\n| 1 |"),
        deliver_as("t.md", "xlsx"),
    ];
    let mut command = project.command(&["run", "--json", &request(&calls)]);
    command.env("CONVOKE_FONTS", project.path("no fonts"));
    let shown = results(&Running::start(command).wait().exits(0).json());
    contains(&shown[1], &["r.docx", "`gone.png` is left out"]);
    contains(&shown[2], &["no installed font has `中`", "fonts-noto-cjk"]);
    contains(&shown[3], &["docx, pdf, pptx or xlsx"]);
    contains(&shown[5], &["would not open"]);
    contains(&shown[7], &["`r.md` is left out: this format takes only tables"]);
}

#[test]
fn a_percentage_is_the_same_number_in_a_workbook_as_in_a_csv_file() {
    let project = writer();
    let calls = [write("rates.csv", "name,rate\nA,7%\nB,12.5%\n"), deliver_as("rates.csv", "book.xlsx")];
    turn(&project, &["--out", "out"], &calls);
    let query = |table| json!(["db__query", {"sql": format!("SELECT sum(rate) AS sum FROM {table}")}]);
    for shown in
        turn(&project, &["--attach", "out/book.xlsx"], &[calls[0].clone(), query("rates"), query("book")])
            .split_off(1)
    {
        contains(&shown, &[r#"{"sum":19.5}"#, "without their `%`"]);
    }
}

#[test]
fn a_percentage_among_a_sheets_amounts_leaves_them_numbers() {
    let project = writer();
    let rows = "name,value\nSales,1200\nCosts,900\nMargin,25%\n";
    turn(&project, &["--out", "out"], &[write("q.csv", rows), deliver_as("q.csv", "book.xlsx")]);
    let query = json!(["db__query", {"sql": "SELECT min(value) AS least, max(value) AS most FROM book"}]);
    let shown = turn(&project, &["--attach", "out/book.xlsx"], &[query]);
    contains(&shown[0], &[r#"{"least":0.25,"most":1200.0}"#, "as in B4, is a fraction"]);
}

#[test]
fn a_chart_that_would_mislead_is_refused() {
    let project = writer();
    let of_file = |kind, more| chart(kind, "sales.csv", more);
    let calls = [
        of_file("line", json!({"x": "month", "y": ["amount"], "series": "region"})),
        of_file("scatter", json!({"x": "month", "y": ["amount"]})),
        of_file("bar", json!({"y": ["amount"]})),
        of_file("pie", json!({"x": "month", "y": ["region"]})),
        of_file("bar", json!({"x": "area"})),
        write("cut.json", r#"{"rows": [{"a": "x", "b": 1}], "truncated": true}"#),
        chart("pie", "cut.json", json!({})),
        of_file("scatter", json!({"x": "month", "path": "../up.png"})),
    ];
    let shown = turn(&project, &["--attach", "sales.csv"], &calls);
    assert_eq!(shown[..2], [r#"{"delivered":["chart.png"]}"#; 2]);
    contains(&shown[2], &["`East` has several rows"]);
    contains(&shown[3], &["row 1 has `East` in `region`, which is not a number"]);
    contains(&shown[4], &["no column `area`", "`amount`"]);
    contains(&shown[6], &["cut short"]);
    contains(&shown[7], &["not a path inside a folder"]);
}

#[test]
fn an_artifacts_extension_picks_its_format_with_no_workspace() {
    let cluster = "agents: {a: {instructions: Write., artifacts: {r.docx: r.j2, rows.xlsx: rows.j2, chart.png: chart.j2}}}";
    let project = Project::new(cluster, |_| Reply::text(REPORT));
    project.write("r.j2", "{{ output }}");
    project.write("rows.j2", r#"[{"id": "007", "paid": 12.5, "day": "2026-01-05", "steps": ["a", "b"], "long": 1234567890123456789}]"#);
    project.write("chart.j2", r#"{"type": "pie", "rows": {"a": 1, "b": 2}}"#);
    project.json(0, &["run", "Go.", "--out", "out"]);
    project.convoke(&["replay", "last"]).exits(0);
    project.set_cluster("mcp_servers: {f: {builtin: files, root: out}}\nagents: {a: {instructions: A.}}");
    project.convoke(&["mcp", "call", "f.read", r#"{"path": "r.docx"}"#]).says(&["*Trend*"]);
    let row = "| 007 | 12.5 | 2026-01-05 | a<br>b | 1234567890123456789 |";
    project.convoke(&["mcp", "call", "f.read", r#"{"path": "rows.xlsx"}"#]).says(&[row]);
}
