//! The workspace's CSV and SQLite files as tables.

use super::*;

const ALL_ROWS: &str = "SELECT * FROM TABLE";

fn query(sql: &str) -> Value {
    json!(["db__query", {"sql": sql}])
}

#[track_caller]
fn rows(result: &str) -> Value {
    serde_json::from_str::<Value>(result).unwrap_or_else(|_| panic!("{result}"))["rows"].take()
}

/// Saves each text as a CSV file, and returns the result of its query, in which `TABLE` stands for the file.
fn query_each<'a>(files: impl IntoIterator<Item = (impl AsRef<str>, &'a str)>) -> Vec<String> {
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
fn a_header_in_two_rows_gives_each_column_both_its_names() {
    let headers = [
        "地区,一季度,,二季度,,备注\n,收入,成本,收入,成本,",
        "地区,一季度,,二季度,,备注\n地区,收入,成本,收入,成本,备注",
        "销售报表,,,,,\n地区,一季度,,二季度,,备注\n,收入,成本,收入,成本,",
        "销售报表,,,,,\n,一季度,,二季度,,备注\n地区,收入,成本,收入,成本,",
        ",一季度,,二季度,,\n地区,收入,成本,收入,成本,备注\n---,---,---,---,---,---",
    ];
    let results = query_each(headers.map(|header| (format!("{header}\n华东,1,2,3,4,好\n"), ALL_ROWS)));
    let expected = json!([
        {"地区": "华东", "一季度_收入": 1, "一季度_成本": 2, "二季度_收入": 3, "二季度_成本": 4, "备注": "好"},
    ]);
    for (result, header) in results.iter().zip(headers) {
        assert_eq!(rows(result), expected, "{header}");
        contains(result, &["are read as one header"]);
    }
}

#[test]
fn a_lower_header_row_of_numbers_is_not_summed() {
    let files = [
        ("name,day,,note\n,1,2,\nA,8,8,\nB,8,0,ill\n", "day_1"),
        ("item,income,,cost,\n,2025,2026,2025,2026\nRetail,,,,\nGoods,16,20,1,2\n", "income_2025"),
        ("item,income,,cost,\nitem,2025,2026,2025,2026\nRetail,,,,\nGoods,16,20,1,2\n", "income_2025"),
        ("item,actual,budget\n,2025,2026\nGoods,16,20\n", "actual_2025"),
        ("item,income,income\nitem,2025,2026\nGoods,16,20\n", "income_2025"),
        ("项目,收入（单位：元）,,备注\n,2026,2025,\n商品,16,20,\n", "收入（单位：元）_2026"),
    ];
    let queries = files.map(|(_, column)| format!("SELECT sum([{column}]) AS sum FROM TABLE"));
    let results = query_each(files.iter().zip(&queries).map(|((file, _), sql)| (file, sql.as_str())));
    for (result, (file, _)) in results.iter().zip(files) {
        assert_eq!(rows(result), json!([{"sum": 16}]), "{file}");
    }
}

#[test]
fn a_name_that_is_repeated_in_the_second_row_shows_a_header_in_two_rows() {
    let files = [
        ("2026年,,借方\n月,日,借方\n1,5,100\n", json!({"2026年_月": 1, "2026年_日": 5, "借方": 100})),
        (
            "姓名,周一,,天数\n姓名,上午,下午,天数\n甲,√,×,1\n",
            json!({"姓名": "甲", "周一_上午": "√", "周一_下午": "×", "天数": 1}),
        ),
        (
            "项目,本期,,合计\n项目,金额,数量,合计\n收入,,,\n产品,9,1,9\n",
            json!({"项目": "收入", "本期_金额": null, "本期_数量": null, "合计": null}),
        ),
    ];
    let results = query_each(files.iter().map(|(file, _)| (file, ALL_ROWS)));
    for (result, (file, first_row)) in results.iter().zip(files) {
        assert_eq!(rows(result)[0], first_row, "{file}");
    }
}

#[test]
fn a_pivot_table_from_pandas_has_only_its_rows_of_data() {
    let files = [
        (",sum,sum\nyear,2025,2026\nregion,,\nE,1,2\n", json!({"region": "E", "sum_2025": 1, "sum_2026": 2})),
        (",sum,\nmonth,1,2\nregion,,\nE,1,2\n", json!({"region": "E", "sum_1": 1, "sum_2": 2})),
        ("年,2025,2026\n月,1,2\n地区,,\n东,6,7\n", json!({"地区": "东", "2025_1": 6, "2026_2": 7})),
        (",price,cost\n,max,sum\nregion,,\nE,1,2\n", json!({"region": "E", "price_max": 1, "cost_sum": 2})),
        (
            ",x,x,x,x\n,count,mean,std,25%\nregion,,,,\nE,1,2,3,4\n",
            json!({"region": "E", "x_count": 1, "x_mean": 2, "x_std": 3, "x_25%": 4}),
        ),
        (
            "year,2026,2026,All\nquarter,Q1,Q2,\nregion,,,\nE,1,2,3\n",
            json!({"region": "E", "2026_Q1": 1, "2026_Q2": 2, "All": 3}),
        ),
        (
            "销售报表,,,,\n,,sum,,max\n,,收入,,收入\n,年,2025,2026,2025\n地区,城市,,,\n华东,上海,1,2,3\n",
            json!({"地区": "华东", "城市": "上海", "sum_收入_2025": 1, "sum_收入_2026": 2, "max_收入_2025": 3}),
        ),
    ];
    let results = query_each(files.iter().map(|(file, _)| (file, ALL_ROWS)));
    for (result, (file, row)) in results.iter().zip(files) {
        assert_eq!(rows(result), json!([row]), "{file}");
        contains(result, &["are read as one header"]);
    }
}

#[test]
fn a_row_that_may_name_a_pivot_tables_index_gets_a_note() {
    let files = [",sum,\nsize,100,200\nregion,,\nE,1,2\n", "Company:,Acme,\nitem,Q1,Q2\nSales,,\nE,1,2\n"];
    let results = query_each(files.map(|file| (file, ALL_ROWS)));
    let has_note = |result: &String| result.contains("Line 3 is read as data");
    assert_eq!(results.iter().map(has_note).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_blank_row_or_a_colon_does_not_make_a_row_of_data_the_header() {
    let files = [
        ",Q1,Q2\nRevenue,10,20\nCosts,,\nRent,1,2\n",
        ",Actual,,Budget\nRevenue,100,5%,120\nCosts,,,\nRent,1,2%,3\n",
        "name,amount,amount\nAnn,2000,2050\nBob,,\nCai,3000,4100\n",
        ",Jan,Feb\n,10,20\nBob,,\nCai,30,41\n",
        "编制单位：销售部,2026年1月,,\n项目,本月,上月,累计\n流动资产,,,\n现金,1,2,3\n存货,1,2,3\n",
        "Exported,2026-03-01,,\nmonth,a,b,c\nEast,,,\nJan,1,2,3\nFeb,1,2,3\n",
        ",Q1,,Q2,\nItem,Rev,Cost,Rev,Cost\nNorth,,,,\nA,1,2,3,4\nSouth,,,,\n",
        ",08:00,09:00,10:00\nMon,closed,closed,closed\nTue,3,4,5\nWed,3,4,5\n",
        ",Team: name,Rating: text,Hours: number\nAnn,Sales,Good,n/a\nBob,Ops,Bad,5\nCai,Ops,Good,7\n",
        "name,,,score\nAnn,Lee,Sales,absent\nBob,Wu,Ops,80\nCai,Li,Ops,70\n",
        "编制单位：甲公司,2026年12月,单位：元\n姓名,部门,职务\n甲,a,b\n乙,a,b\n丙,a,b\n",
        "Name:,Team:,,Amount:\nAnn,Sales,x,unknown\nBob,Ops,,5\nCai,Ops,,7\n",
        "姓名,成绩,成绩\n张三,缺考,缺考\n李四,,\n王五,70,80\n",
        "name,score,score\nAnn,1,2\nBob,,\nCai,3,4\n",
        "name,score,\nAnn,absent,ill\nBob,,\nCai,3,\n",
        "name,first,second\nAnn,absent,absent\nBob,,\nCai,3,4\n",
    ];
    let results = query_each(files.map(|file| (file, "SELECT count(*) AS count FROM TABLE")));
    for (result, file) in results.iter().zip(files) {
        assert_eq!(rows(result), json!([{"count": 3}]), "{file}");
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
