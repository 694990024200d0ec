//! Reading PDF and Office files. Those in `tests/documents` were saved by LibreOffice, Chromium and Python libraries.

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/documents");

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(format!("{FOLDER}/{name}")).expect("a sample")
}

fn reader() -> Project {
    unscripted(&format!(
        "mcp_servers: {{f: {{builtin: files, root: '{FOLDER}'}}, own: {{builtin: files, root: .}}}}\nagents: {{a: {{instructions: A.}}}}"
    ))
}

fn call(project: &Project, tool: &str, args: Value) -> Done {
    project.convoke(&["mcp", "call", tool, &args.to_string()])
}

#[test]
fn each_format_keeps_its_structure_and_its_pages() {
    let project = reader();
    let table = "| 城市 | 上限 |\n| --- | --- |\n| 上海 | 600 |\n| 成都 | 380 |";
    for (path, parts) in [
        ("policy.docx", &["# 差旅制度", "1. 先申请", "2. 再订票", table, "~~90~~"][..]),
        ("policy.pdf", &["<!-- page 1 -->", "# 差旅制度", "每晚 450 元", table, "<!-- page 2 -->", "m^2"]),
        ("plan.pptx", &["<!-- slide 2 -->", "全年 120 万元", "Mention the reserve"]),
        (
            "sales.xlsx",
            &[
                "<!-- sheet 销售 -->\n\n2026年销售表",
                "| 华东 | 2026年2月3日 | 0042 | 749.54 | 12.5% | 1499.088 |",
            ],
        ),
        ("unigb.pdf", &["年假为十五天，病假另计。"]),
        ("restricted.pdf", &["年假为十五天"]),
        ("printed-page.pdf", &["一、员工每月工资于十日发放，生日当月另有二百元补贴。", "| 车补 | 1,200 |"]),
    ] {
        call(&project, "f.read", json!({"path": path})).exits(0).says(parts);
    }
    let second = call(&project, "f.read", json!({"path": "policy.pdf", "pages": "2"})).says(&["30 days"]);
    assert!(!second.stdout.contains("450"));
}

/// Reads a PDF of one page, which `drawing` fills.
fn read_drawing(drawing: &str) -> Done {
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents 4 0 R /Resources << /Font << /F 5 0 R >> >> >>",
        &format!("<< /Length {} >>\nstream\n{drawing}\nendstream", drawing.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ];
    let mut file = String::from("%PDF-1.4\n");
    let mut offsets = String::new();
    for (number, object) in (1..).zip(objects) {
        offsets += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let trailer = format!("trailer << /Size 6 /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n", file.len());
    let project = reader();
    project.write("page.pdf", format!("{file}xref\n0 6\n0000000000 65535 f \n{offsets}{trailer}"));
    call(&project, "own.read", json!({"path": "page.pdf"})).exits(0)
}

fn text_at(x: usize, y: usize, text: &str) -> String {
    format!("BT /F 10 Tf {x} {y} Td ({text}) Tj ET\n")
}

#[test]
fn a_pdfs_drawn_boxes_say_which_is_ticked() {
    let boxes = "50 700 9 9 re S 100 700 m 109 700 l 109 709 l 100 709 l h S 100 700 m 109 709 l S\n";
    read_drawing(&[boxes, &text_at(62, 701, "Yes"), &text_at(112, 701, "No")].concat())
        .says(&["☐ Yes", "☒ No"]);
}

#[test]
fn a_pdfs_table_without_lines_is_marked_only_if_its_columns_are_in_doubt() {
    let table = |is_filled: fn(usize, usize) -> bool| {
        let cells = (0..16).flat_map(|row| (0..6).map(move |column| (row, column)));
        let cells = cells.filter(|&(row, column)| column < 2 || is_filled(row, column - 2));
        let drawn = cells.map(|(row, column)| text_at(50 + 27 * column, 700 - 14 * row, "12.5"));
        read_drawing(&drawn.collect::<String>())
    };
    let regular = table(|_, _| true).says(&["| 12.5 | 12.5 | 12.5 | 12.5 | 12.5 | 12.5 |"]);
    assert!(!regular.stdout.contains("may not belong together"));
    table(|row, column| row >> column & 1 == 1).says(&["may not belong together"]);
}

#[test]
fn a_pdf_gives_placed_text_and_says_where_words_are_cut_or_lost() {
    let title = text_at(50, 750, "Rates");
    read_drawing(&format!("{title}/PlacedPDF /MC0 BDC\n{}EMC\n", text_at(50, 700, "Licence 234945")))
        .says(&["Licence 234945"]);
    read_drawing(&text_at(50, 700, "A!B\"C#")).says(&["garbled"]);

    let grid = "50 660 200 40 re S 150 660 m 150 700 l S 50 680 m 250 680 l S\n";
    let table = |left: usize| {
        let cells = [(left, 685, "Returned"), (200, 685, "Other"), (60, 665, "12"), (160, 665, "34")];
        read_drawing(&(grid.to_owned() + &cells.map(|(x, y, text)| text_at(x, y, text)).concat()))
    };
    table(130).says(&["runs over its lines"]);
    assert!(!table(60).says(&["| 12 | 34 |"]).stdout.contains("runs over"));
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_its_cause() {
    let project = reader();
    project.write("cut.docx", &sample("policy.docx")[..4_000]);
    project.write("empty.pdf", "%PDF-1.7\n");
    for (tool, path, cause) in [
        ("f.read", "locked.pdf", "needs a password"),
        ("f.read", "locked.xlsx", "needs a password"),
        ("f.read", "sales.xls", "old Office format"),
        ("own.read", "cut.docx", "damaged"),
        ("own.read", "empty.pdf", "damaged"),
    ] {
        call(&project, tool, json!({"path": path})).exits(1).says(&[path, cause]);
    }
    let found = call(&project, "f.search", json!({"query": "receipts"})).json();
    assert_eq!(found["matches"][1]["location"], "page 2");
    contains(&found["not_searched"].to_string(), &["locked.pdf", "sales.xls", "scan.pdf", "has no text"]);
}

#[test]
fn a_page_is_read_as_text_unless_its_source_is_wanted() {
    let project = reader();
    project.write("p.html", "<script>var hidden</script><h1>价格</h1><p>9&nbsp;元");
    assert_eq!(call(&project, "own.read", json!({"path": "p.html"})).stdout.trim(), "# 价格\n\n9\u{a0}元");
    call(&project, "own.read", json!({"path": "p.html", "html_source": true})).says(&["<script>"]);
    call(&project, "own.search", json!({"query": "var hidden", "path": "*.html"}))
        .says(&["the page's source"]);
    project.edit("root: .}", "root: ., write: true}");
    call(&project, "own.read", json!({"path": "p.html"})).says(&["<script>"]);
}

#[test]
fn an_attached_workbook_is_shown_and_is_a_table_with_unrounded_numbers() {
    let project = team("");
    project.write("sales.xlsx", sample("sales.xlsx"));
    let sql =
        "SELECT 地区, min(日期) AS first, min(编号) AS code, round(sum(金额), 3) AS total FROM sales_销售";
    let write = json!(["files__write", {"path": "sales.xlsx", "content": "x"}]);
    let shown = turn(&project, &["--attach", "sales.xlsx"], &[json!(["db__query", {"sql": sql}]), write]);
    contains(&project.model.requests()[0].task, &["| 2026年1月5日 | 0007 | 1,250.46 |"]);
    contains(&shown[0], &[r#"{"地区":"华东","first":"2026-01-05","code":"0007","total":2000.0}"#]);
    contains(&shown[1], &["is a document"]);
}

#[test]
fn a_scan_goes_as_a_picture_only_to_a_model_that_can_see() {
    for can_see in [true, false] {
        let project = Project::new("agents: {a: {instructions: Read.}}", |_| Reply::text("Read."));
        project.edit("retries: 0", &format!("retries: 0, images: {can_see}"));
        let done = project
            .convoke(&["run", "What does it say?", "--attach", &format!("{FOLDER}/scan.pdf")])
            .exits(0);
        assert!(!done.stderr.contains("models are told only the name"), "{}", done.stderr);
        let request = project.model.requests()[0].body.to_string();
        contains(&request, &["This page has no text"]);
        assert_eq!(request.contains("data:image/jpeg;base64,/9j/"), can_see);
    }
}

#[test]
fn a_fetched_document_is_read_whatever_type_it_claims() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/download", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        use std::io::{BufRead, BufReader, Write};
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .for_each(drop);
        stream
            .write_all(
                &[b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n", &sample("policy.pdf")[..]].concat(),
            )
            .unwrap();
    });
    let project =
        unscripted("mcp_servers: {web: {builtin: web, allow: [127.0.0.1]}}\nagents: {a: {instructions: A.}}");
    call(&project, "web.fetch", json!({"url": url})).exits(0).says(&["<!-- page 2 -->", "within 30 days"]);
}
