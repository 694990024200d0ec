//! The workspace's CSV and SQLite files as tables.

use super::*;

pub(super) const ALL_ROWS: &str = "SELECT * FROM TABLE";

fn query(sql: &str) -> Value {
    json!(["db__query", {"sql": sql}])
}

#[track_caller]
pub(super) fn rows(result: &str) -> Value {
    serde_json::from_str::<Value>(result).unwrap_or_else(|_| panic!("{result}"))["rows"].take()
}

/// Saves each text as a CSV file, and returns the result of its query, in which `TABLE` stands for the file.
pub(super) fn query_each<'a>(files: impl IntoIterator<Item = (impl AsRef<str>, &'a str)>) -> Vec<String> {
    let project = team("workspace: {seed: start}");
    let mut calls = Vec::new();
    for (number, (text, sql)) in files.into_iter().enumerate() {
        project.write(&format!("start/file{number}.csv"), text.as_ref());
        calls.push(query(&sql.replace("TABLE", &format!("file{number}"))));
    }
    let results = turn(&project, &[], &calls);
    assert_eq!(results.len(), calls.len());
    results
}

#[test]
fn a_file_as_people_save_it_gives_the_same_rows_as_a_clean_one() {
    let project = team("workspace: {seed: start}");
    let clean =
        "zip,id,day,city,amount\n01234,110101199003078515,2026-01-25,上海,1250.5\n90210,7,2026-02-03,北京,\n";
    let files = [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("销售报表,,,,\n导出日期,2026-03-01,,,\n,,,,\n{clean},,,,\n合计,,,,1250.5\n"),
        format!("销售报表,,,,\n编制单位：销售部,,2026年1月,,单位：元\n{clean}"),
        format!("资产负债表,,,,\n,,,,会企01表\n编制单位：销售部,,,,日期：2026-01-05\n{clean}"),
        format!("Sales, first quarter\n\n{}", clean.replace(',', "\t")),
        format!(
            "sep=;\n{}",
            clean.replace(',', ";").replace("1250.5", "1.250,50 €").replace("2026-01-25", "25.01.2026")
        ),
        clean
            .replace("1250.5", "\"¥1,250.50\"")
            .replace("2026-01-25", "2026年1月25日")
            .replace("北京,", " 北京 ,N/A"),
        clean.replace("2026-01-25", "1/25/2026").replace("2026-02-03", "2/3/2026"),
        clean.replace("2026-01-25", "20260125").replace("2026-02-03", "20260203"),
        clean.replace("01234", "---,--,---,----,------\n01234").replace("90210", "-\n90210"),
    ];
    for (number, file) in files.iter().enumerate() {
        project.write(&format!("start/file {number}.CSV"), file);
    }
    let calls: Vec<_> =
        (0..files.len()).map(|number| query(&format!("SELECT * FROM file_{number}"))).collect();
    let expected = json!([
        {"zip": "01234", "id": "110101199003078515", "day": "2026-01-25", "city": "上海", "amount": 1250.5},
        {"zip": "90210", "id": "7", "day": "2026-02-03", "city": "北京", "amount": null},
    ]);
    for (result, file) in turn(&project, &[], &calls).iter().zip(&files) {
        assert_eq!(rows(result), expected, "{file}");
    }
}

#[test]
fn what_is_ambiguous_or_broken_is_named() {
    let project = team("workspace: {seed: start}");
    project.write(
        "start/unsure.csv",
        "day;size;count\n01/02/2026;1.250;3\n03/02/2026;2;4\n04/02/2026;3;about 5\n",
    );
    project.write("start/ragged.csv", "name,amount\nAnn,1\nBob,2\nSmith, John,3\n");
    project.write("start/open.csv", "name,note\nAnn,\"tall\nBob,short\n");
    project.write("start/book.xlsx", "");
    let shown = turn(&project, &[], &[query("SELECT * FROM unsure"), query("SELECT * FROM ragged")]);
    contains(&shown[0], &["the day or the month first", "is the decimal mark", "cells such as `about 5`"]);
    contains(
        &shown[1],
        &["line 4 has 3 cells", "a quote on line 2 is never closed", "book.xlsx", "unsure(day, size, count)"],
    );
}

#[test]
fn totals_and_remarks_are_not_counted_as_data() {
    let data = "name,amount\nA,1200\nB,3401\nC,5600\n";
    let files = [
        format!("{data}Summe,10201\n"),
        format!("{data}Total,10202\nPrepared by Ann,\n"),
        format!("{data}合\u{3000}计：,10201\n制表人：张三\n"),
        format!("{data}All,10201\n"),
        ",name,amount\n0,A,1200\n1,B,3401\n2,C,5600\n7,All,10201\n".into(),
        "name,amount,mean\nA,1200,6\nB,3401,7\nC,5600,8\nAll,10201,7\n".into(),
        data.replace("C,", "All,"),
        format!("{data}本年累计,10201\n"),
        format!("{data}本月合计,10201\n本年累计,53000\n"),
        format!("{data}Total,10201\nYear to date,53000\n"),
        format!("{data}合计,10201\n本年累计数,53000\n"),
        format!("{data}累计,10201\n"),
        "name,amount\nA,１２００\nB,９００６\nC,（5）\n".into(),
        "name,kind,amount\nA,单次,1200\nB,累计,1200\nC,单次,7801\n".into(),
        "name,amount\nA,1200\nB,3401\nTotal,4601\nRevenue YTD,5600\n".into(),
        "name,count,amount\nA,1,1200\nB,1,3401\n差旅费合计,2,5600\n".into(),
        format!("{data},10201\n"),
        format!("{data}Source: the shop,\n"),
        data.replace("A,", "Total,10201\nA,"),
        format!("{}South Total,5600\nGrand Total,10201\n", data.replace("C,", "North Total,4601\nC,")),
        data.replace("A,", "Total Energies,"),
        "Balance,Sum\nAt the start,5\n\nday,name,amount\n2026-01-05,A,1200\n2026-01-06,B,3401\n2026-01-07,C,5600\n".into(),
        "账单\n账号:[1]\n起始日期\n----\nid,name,amount,state\n1,A,1200,ok\n2,B,3401,ok\n3,C,5600,ok\n----\n共3笔\n已收入:3笔,10201.00元\n".into(),
        "name,amount\nA,\" $1,200.00 \"\nB,\" $9,001.00 \"\nC,\" $-   \"\n".into(),
        "name,amount\nA,1.2万\nB,1800-\nC,1\n".into(),
    ];
    let sql = "SELECT count(*) AS count, total(amount) AS sum FROM TABLE";
    let results = query_each(files.iter().map(|file| (file, sql)));
    for (result, file) in results.iter().zip(&files) {
        assert_eq!(rows(result), json!([{"count": 3, "sum": 10201.0}]), "{file}");
    }
}

#[test]
fn a_reading_that_could_change_a_result_is_noted() {
    let files = [
        ("name,amount\nShell,5\n\nTotal,7\nBP,1\n", "are kept. Check whether they are data: line 4"),
        ("month,amount\n2026.1,5\n2026.10,7\n", "`2026.1` and `2026.10` may be different codes"),
        ("day;amount\n05.01.2026;1\nKontostand;9\n", "`Kontostand` is not a date"),
        ("name,amount\nA,5\n本年累计,700\n", "are kept. Check whether they are data: line 3"),
        ("name,amount\nA,5\n本月合计,7\n", "are kept. Check whether they are data: line 3"),
        ("name,count\nA,\"1,200件\"\nB,30件\n", "cells such as `1,200件`"),
        ("name,count\nA,30\nB,3万人\nC,none yet\n", "cells such as `3万人`"),
        ("name,rooms\nA,101，102\n", "cells such as `101，102`"),
        ("item,amount\n（1）,5\n（2）,7\n", "`(1)` may number a list"),
        ("name,count\nA,1 200\nB,30\n", "cells such as `1 200`"),
        ("day,amount\n5/1/26,1\n", "no four-digit year"),
        ("下单日期,amount\n46027,1\n46028.5,2\n", "`下单日期` may hold Excel's numbers for dates"),
        ("name,amount\nA,5\n=====\nB,7\n", "Dividing lines are left out: line 3"),
        ("region,income,,cost,\nyear,2025,2026,2025,2026\nE,1,2,3,4\n", "Line 2 is read as data. Check"),
        (",income,income\nmonth,1,2\nE,10,20\n", "Line 2 is read as data. Check"),
        ("item,amount\nA,10\n\n---,---\nitem,2026\nC,5\n", "A second table seems to start"),
        ("20260105,Rent,500\n20260106,Fee,20\n", "Line 1 is read as data"),
        ("share\n50%\n0.25\n", "different units"),
        ("sizes,weight\n\"1,2\",1.250\n", "`weight` is text, because nothing shows"),
        ("2026-01-05,Coffee,-4.50\n", "Line 1 is read as data"),
    ];
    let results = query_each(files.map(|(file, _)| (file, ALL_ROWS)));
    for (result, (_, note)) in results.iter().zip(files) {
        contains(result, &[note]);
    }
}

#[test]
fn what_only_looks_like_a_second_header_or_a_date_is_kept_as_it_is() {
    let files = [
        ("Shop,March,,\nid,a,b,c\n1,2,3,4\n", json!([{"id": 1, "a": 2, "b": 3, "c": 4}])),
        (
            "name,score,\nAnn,absent,ill\nBob,3,\n",
            json!([
                {"name": "Ann", "score": "absent", "column_3": "ill"},
                {"name": "Bob", "score": "3", "column_3": null},
            ]),
        ),
        (",Sales,,March,\nid,a,b,c,d\n1,2,3,4,5\n", json!([{"id": 1, "a": 2, "b": 3, "c": 4, "d": 5}])),
        (
            "name,amount,,note\n,2000,USD,\nA,5,USD,x\n",
            json!([
                {"name": null, "amount": 2000, "column_3": "USD", "note": null},
                {"name": "A", "amount": 5, "column_3": "USD", "note": "x"},
            ]),
        ),
        (
            "candidate,sales to date\n20260105,20260106\n",
            json!([{"candidate": 20_260_105, "sales to date": 20_260_106}]),
        ),
        ("Account,12345,,\n,a,b,c\nRent,1,2,3\n", json!([{"column_1": "Rent", "a": 1, "b": 2, "c": 3}])),
        ("q1,q2\n4,5\n-,-\n", json!([{"q1": 4, "q2": 5}, {"q1": null, "q2": null}])),
        ("date_id\n20260105\n", json!([{"date_id": 20_260_105}])),
        ("order,amount\n20260105,46027\n", json!([{"order": 20_260_105, "amount": 46_027}])),
        ("amount\n5\n-\n", json!([{"amount": 5}, {"amount": null}])),
    ];
    let results = query_each(files.iter().map(|(file, _)| (file, ALL_ROWS)));
    for (result, (file, expected)) in results.iter().zip(files) {
        assert_eq!(rows(result), expected, "{file}");
    }
}

#[test]
fn ordinary_text_that_starts_with_a_digit_gets_no_note() {
    let project = team("workspace: {seed: start}");
    project.write("start/people.csv", "address,size,class\n12 High Street,2XL,1班\n5 Main Road,M,2班\n");
    let shown = turn(&project, &[], &[query("SELECT size FROM people LIMIT 1")]);
    assert_eq!(shown[0], r#"{"rows":[{"size":"2XL"}],"truncated":false}"#);
}

#[test]
fn tables_follow_their_files_and_sqlite_files_join_them() {
    let project = team("");
    let make = |file: &str, name: &str| {
        let sql = format!(
            "PRAGMA journal_mode = WAL; CREATE TABLE people (id INTEGER, name TEXT); INSERT INTO people VALUES (1, '{name}')"
        );
        // It exits without closing the database, so the rows are only in the log.
        let script = "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); os._exit(0)";
        json!(["shell__run", {"command": "python3 -c \"$@\"", "args": [script, file, sql]}])
    };
    let join = query("SELECT name, sum(amount) AS total FROM sales JOIN people ON id = person");
    let shown = turn(
        &project,
        &[],
        &[
            sh("printf 'person,amount\\n1,5\\n' > sales.csv"),
            make("shop.db", "Ann"),
            join.clone(),
            sh("printf 'person,amount\\n1,7\\n' > sales.csv"),
            join.clone(),
            make("old.db", "Bob"),
            join,
            query("SELECT name FROM old.people"),
            json!(["db__tables", {}]),
            query("ATTACH '../owner' AS other"),
        ],
    );
    assert_eq!(rows(&shown[2]), json!([{"name": "Ann", "total": 5}]));
    assert_eq!(rows(&shown[4]), json!([{"name": "Ann", "total": 7}]));
    contains(&shown[6], &["people is in several files"]);
    assert_eq!(rows(&shown[7]), json!([{"name": "Bob"}]));
    contains(&shown[8], &["shop.people", r#"{"name":"amount","type":"INTEGER"}"#]);
    contains(&shown[9], &["only a statement that returns rows"]);
}

#[test]
fn a_file_larger_than_a_request_may_be_attached_and_its_text_stays_out_of_the_journal() {
    let project = team("");
    let server = Served::start(&project, &[]);
    let file = format!("amount,note\n{}", format!("2,{}\n", "x".repeat(2_000)).repeat(6_500));
    let attachments = json!([{"name": "big.csv", "base64": BASE64_STANDARD.encode(file)}]);
    let input = request(&[query("SELECT sum(amount) AS total FROM big")]);
    let run = server.submit(json!({"input": input, "attachments": attachments}));
    assert_eq!(rows(&results(&server.rests(&run, "completed"))[0]), json!([{"total": 13_000}]));
    assert!(project.events()[0].to_string().len() < 5_000);
    contains(&project.model.requests()[0].task, &["amount,note\n2,xx", "only the start of the file"]);
}
