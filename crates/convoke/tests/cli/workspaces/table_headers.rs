//! Which of a table's first rows are its header.

use super::tables::{ALL_ROWS, query_each, rows};
use super::*;

const COUNT_ROWS: &str = "SELECT count(*) AS count FROM TABLE";

#[track_caller]
fn assert_each_gives(files: &[&str], sql: &str, expected: &Value) {
    let results = query_each(files.iter().map(|file| (file, sql)));
    for (result, file) in results.iter().zip(files) {
        assert_eq!(&rows(result), expected, "{file}");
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
fn the_functions_of_a_grouped_table_from_pandas_are_part_of_its_header() {
    let files = [
        ("region,price,price\n,sum,max\nE,3,2\n", json!({"region": "E", "price_sum": 3, "price_max": 2})),
        (
            "region,city,price,qty,share\n,,sum,mean,\nE,a,3,2,1\n",
            json!({"region": "E", "city": "a", "price_sum": 3, "qty_mean": 2, "share": 1}),
        ),
        (
            ",region,price,\n,,sum,p90\n,,,\n0,E,3,2\n",
            json!({"column_1": 0, "region": "E", "price_sum": 3, "price_p90": 2}),
        ),
        ("region,sum,mean\n,price,price\nE,3,2\n", json!({"region": "E", "sum_price": 3, "mean_price": 2})),
        (
            "region,name,name\n,first,last\nE,a,b\n",
            json!({"region": "E", "name_first": "a", "name_last": "b"}),
        ),
        (
            "region,x,x,x,x\n,count,mean,std,25%\nE,1,2,3,4\n",
            json!({"region": "E", "x_count": 1, "x_mean": 2, "x_std": 3, "x_25%": 4}),
        ),
        (
            "region,x,x,y,y\n,101,102,101,102\nE,1,2,3,4\n",
            json!({"region": "E", "x_101": 1, "x_102": 2, "y_101": 3, "y_102": 4}),
        ),
        (
            ",region,x,x\nkind,,a,All\n0,E,3,5\n1,All,3,5\n",
            json!({"column_1": 0, "region": "E", "x_a": 3, "x_All": 5}),
        ),
        ("地区,金额,金额\n,总额,最高\n东,3,2\n", json!({"地区": "东", "金额_总额": 3, "金额_最高": 2})),
        (
            ",region,price,\nyear,,2025,2026\n0,E,3,2\n",
            json!({"column_1": 0, "region": "E", "price_2025": 3, "price_2026": 2}),
        ),
    ];
    let results = query_each(files.iter().map(|(file, _)| (file, ALL_ROWS)));
    for (result, (file, row)) in results.iter().zip(files) {
        assert_eq!(rows(result), json!([row]), "{file}");
    }
}

#[test]
fn a_first_row_with_no_name_or_with_a_functions_name_is_data() {
    let files = [
        "name,first,second\n,absent,ill\nBob,1,2\n",
        "name,score,score\n,absent,absent\nBob,1,2\n",
        "name,function,value\n,max,5\nBob,min,2\n",
        "name,function,note\n,max,none\nBob,min,late\n",
        "id,name,place\n,Ann,first\n2,Bob,2\n",
        "day,item,amount,amount\n,Opening balance,,2000\n2026-01-02,Rent,500,1500\n",
        "id,name,year,year\n,Ann,2019,2023\n2,Bob,2018,2022\n",
        "ticket,seats,price\n,max,2000\nT2,5,100\n",
        ",Mon,Tue,Wed\nbaseline,,none,n/a\n0,1,7,5\n",
        "name,limit,used\nAnn,max,max\nBob,1,2\n",
    ];
    assert_each_gives(&files, COUNT_ROWS, &json!([{"count": 2}]));
}

#[test]
fn a_title_is_not_joined_to_a_name_that_is_also_a_function() {
    let files = [
        ",Stock,,,\n,item,size,price,qty\n,shoe,42,3,5\n",
        "Report,May,,,\n,size,mean,std,max\nA,42,2,3,4\n",
    ];
    assert_each_gives(&files, "SELECT size FROM TABLE", &json!([{"size": 42}]));
}

#[test]
fn a_third_row_of_a_grouped_tables_header_is_not_summed_without_a_note() {
    let results = query_each([("region,sum,max\n,price,price\n,2025,2025\nE,1,2\n", ALL_ROWS)]);
    contains(&results[0], &["`sum` is text"]);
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
    assert_each_gives(&files, COUNT_ROWS, &json!([{"count": 3}]));
}
