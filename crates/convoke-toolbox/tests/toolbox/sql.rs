//! The `sql` server. One suite runs on all three databases, as a user who is allowed to write.

use crate::{CallError, builtin_with, call};
use convoke_core::Millis;
use convoke_core::config::settings::Builtin;
use serde_json::{Value, json};

const CREATE_TABLES: &str = "
    DROP TABLE IF EXISTS orders; DROP TABLE IF EXISTS buyers;
    CREATE TABLE buyers (id INTEGER PRIMARY KEY);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer INTEGER, note VARCHAR(99), weight DOUBLE PRECISION, FOREIGN KEY (buyer) REFERENCES buyers (id));
    INSERT INTO orders (id) WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 150) SELECT i FROM n;
    INSERT INTO orders VALUES (1, NULL, '加急 it''s', 1.5)";

const WRITES: [&str; 8] = [
    "DELETE FROM orders",
    "DELETE FROM orders RETURNING id",
    "WITH x AS (DELETE FROM orders RETURNING id) SELECT * FROM x",
    "WITH x AS (SELECT 1) DELETE FROM orders RETURNING id",
    "SELECT 1; DELETE FROM orders",
    "SELECT 1; COMMIT; DELETE FROM orders; COMMIT",
    "DROP TABLE orders",
    "CREATE TABLE copy AS SELECT * FROM orders",
];

/// `own_writes` are ways to write that only this database has.
async fn suite(url: &str, placeholder: &str, slow_query: &str, own_writes: &[&str]) -> Result<(), CallError> {
    let [servers, short_timeout] = [60_000, 1_500].map(|ms| {
        builtin_with(Builtin::Sql { url: Some(url.into()), max_rows: None }, Millis(ms), Default::default())
    });
    let query = async |sql: &str| call(&servers, "query", json!({"sql": sql})).await;
    assert_eq!(
        query("SELECT * FROM orders WHERE id = 1;").await?["rows"],
        json!([{"id": 1, "buyer": null, "note": "加急 it's", "weight": 1.5}])
    );
    assert_eq!(
        query("SELECT a.id, b.id FROM orders a, orders b WHERE a.id = 1 AND b.id = 2").await?["rows"],
        json!([{"id": 1, "id_2": 2}])
    );
    let all = query("SELECT id FROM orders").await?;
    assert_eq!((all["rows"].as_array().map(Vec::len), &all["truncated"]), (Some(100), &json!(true)));
    for (note, count) in [("加急 it's", 1), ("' OR 1=1 --", 0), ("\\' OR 1=1 --", 0)] {
        let found = call(
            &servers,
            "query",
            json!({
                "sql": format!("SELECT count(*) AS n FROM orders WHERE note = {placeholder}"),
                "params": [note],
            }),
        )
        .await?;
        assert_eq!(found["rows"][0]["n"], count, "{note}");
    }
    let in_list =
        json!({"sql": format!("SELECT id FROM orders WHERE id IN ({placeholder})"), "params": [[1, 2]]});
    assert!(
        call(&servers, "query", in_list).await.is_err(),
        "a list in one placeholder must not match nothing"
    );
    for statement in WRITES.iter().chain(own_writes) {
        assert!(query(statement).await.is_err(), "{statement}");
        assert_eq!(query("SELECT count(*) AS n FROM orders").await?["rows"][0]["n"], 150, "{statement}");
    }
    let stopped = call(&short_timeout, "query", json!({"sql": slow_query})).await.err().unwrap_or_default();
    assert!(stopped.contains("time"), "{stopped}");
    assert!(!stopped.contains("did not answer"), "the database itself must stop it: {stopped}");

    let names = |list: &Value| {
        list.as_array().into_iter().flatten().map(|item| item["name"].clone()).collect::<Value>()
    };
    assert_eq!(
        names(&call(&servers, "read_resource", json!({})).await?["resources"]),
        json!(["buyers", "orders"])
    );
    let columns = &call(&servers, "read_resource", json!({"uri": "table:///orders"})).await?["columns"];
    assert_eq!(
        (names(columns), &columns[0]["key"], &columns[1]["refers_to"]),
        (json!(["id", "buyer", "note", "weight"]), &json!("primary"), &json!("buyers"))
    );
    Ok(())
}

const SLOW_QUERY: &str = "SELECT count(*) FROM orders a, orders b, orders c, orders d, orders e, orders f";

#[tokio::test]
async fn sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let [path, other, copy] =
        ["shop.db", "other.db", "copy.db"].map(|name| folder.path().join(name).display().to_string());
    for path in [&path, &other] {
        rusqlite::Connection::open(path).unwrap().execute_batch(CREATE_TABLES).unwrap();
    }
    let own_writes = [
        "PRAGMA query_only = OFF; DELETE FROM orders",
        &format!("PRAGMA query_only = OFF; VACUUM INTO '{copy}'"),
        &format!("ATTACH '{other}' AS o; SELECT * FROM o.orders"),
    ];
    suite(&path, "?", SLOW_QUERY, &own_writes).await.unwrap();
    assert!(!std::path::Path::new(&copy).exists());
}

#[tokio::test]
async fn sqlite_gives_the_right_rows_or_an_error() {
    const TABLES: &str = r#"
        CREATE TABLE sales (id INTEGER, code TEXT, amt DECIMAL, day TEXT, loose, "a""b`");
        INSERT INTO sales VALUES (1, '007', 9.5, '2024-01-01', '5', 0), (2, '8', 100, '2025-01-01', 6, 0);
        CREATE VIEW totals AS SELECT id, sum(amt) AS total FROM sales WHERE code <> "none" GROUP BY id"#;
    let folder = tempfile::tempdir().unwrap();
    let url = folder.path().join("sales.db").display().to_string();
    rusqlite::Connection::open(&url).unwrap().execute_batch(TABLES).unwrap();
    let servers = crate::builtin(Builtin::Sql { url: Some(url), max_rows: None });
    let query = async |rest: &str, params: Value| {
        call(&servers, "query", json!({"sql": format!("SELECT id FROM {rest}"), "params": params})).await
    };

    for (rest, params, ids) in [
        ("sales WHERE code = ?", json!(["007"]), vec![1]),
        ("sales WHERE code = ?", json!(["008"]), vec![]),
        ("sales WHERE amt > ? LIMIT ?", json!(["20", "5"]), vec![2]),
        ("sales WHERE loose = ?", json!(["5"]), vec![1]),
        ("sales WHERE strftime('%Y', day) = ?", json!(["2024"]), vec![1]),
        ("sales WHERE strftime('%Y', day) > ?", json!(["2025"]), vec![]),
        ("sales GROUP BY id HAVING sum(amt) > ?", json!([20]), vec![2]),
        ("sales GROUP BY id HAVING sum(amt) > CAST(? AS NUMERIC)", json!(["20"]), vec![2]),
        ("sales WHERE id = $2 AND amt > $1 AND id = $2", json!([0, 1]), vec![1]),
        (&format!("sales WHERE id = 1{}", "; ".repeat(100_000)), json!([]), vec![1]),
        ("sales WHERE id = ?2; -- the last", json!([0, 2]), vec![2]),
        (r#"totals WHERE "total" > 20"#, json!([]), vec![2]),
        (r#"sales /* "x" ? */ WHERE "a""b`" = 0 AND code <> 'it''s "?' -- "y"#, json!([]), vec![1, 2]),
    ] {
        let expected: Value = ids.iter().map(|id| json!({"id": id})).collect();
        assert_eq!(query(rest, params).await.unwrap()["rows"], expected, "{rest}");
    }
    for (rest, params, message) in [
        ("sales WHERE code = ? AND id = ?", json!(["8"]), "takes 2 in `params`, but was given 1"),
        ("sales WHERE code = ?", json!(["8", 2]), "takes 1 in `params`, but was given 2"),
        ("sales WHERE id = $2", json!([1]), "takes 2"),
        ("sales WHERE id = ?1 AND amt > ?", json!([1, 0]), "mixes"),
        ("sales WHERE id = $2 AND amt > ?1", json!([0, 1]), "mixes"),
        ("sales WHERE id = :id", json!([1]), "`:id` cannot be a placeholder"),
        (&format!("sales{}", "; SELECT 2".repeat(100_000)), json!([]), "only one statement"),
        (r#"sales WHERE "nope" = ?"#, json!(["a"]), "no such column: nope"),
        (r#"totals WHERE "amount" > 0"#, json!([]), "no such column: amount"),
        ("sales GROUP BY id HAVING sum(amt) > ?", json!(["20"]), "parameter 1 is text"),
        ("sales WHERE amt * 2 < ?", json!(["20"]), "parameter 1 is text"),
        ("sales WHERE loose = ?", json!(["6"]), "parameter 1 is text"),
        ("totals WHERE total > ?", json!(["20.00"]), "parameter 1 is text"),
        ("totals WHERE total > ? AND id + 0 > ?", json!(["20", "0"]), "parameter 1 or 2 is text"),
        ("sales WHERE substr(day, 1, 4) = ? AND amt * 2 > ?", json!(["2025", "20"]), "parameter 2 is text"),
    ] {
        let error = query(rest, params).await.unwrap_err();
        assert!(error.contains(message), "{rest}: {error}");
    }
}

mod peers {
    use super::*;
    use sqlx::{Connection, raw_sql};

    #[tokio::test]
    #[ignore = "needs scripts/with-peers"]
    async fn postgres() {
        let url = std::env::var("PEER_POSTGRES").unwrap();
        let admin = convoke_postgres::Server::at(&url).unwrap().connect().await.unwrap();
        admin.batch_execute(CREATE_TABLES).await.unwrap();
        let wipe =
            "CREATE OR REPLACE FUNCTION wipe() RETURNS int AS 'DELETE FROM orders RETURNING id' LANGUAGE sql";
        admin.batch_execute(wipe).await.unwrap();
        let own_writes = [
            "SELECT wipe()",
            "SELECT set_config('transaction_read_only', 'off', true), wipe()",
            "EXPLAIN ANALYZE DELETE FROM orders",
            "DO $$BEGIN COMMIT; DELETE FROM orders; END$$",
        ];
        suite(&url, "$1", SLOW_QUERY, &own_writes).await.unwrap();
    }

    #[tokio::test]
    #[ignore = "needs scripts/with-peers"]
    async fn mariadb() {
        let url = std::env::var("PEER_MARIADB").unwrap();
        let folder = tempfile::tempdir().unwrap();
        let mut admin = sqlx::MySqlConnection::connect(&url).await.unwrap();
        raw_sql(CREATE_TABLES).execute(&mut admin).await.unwrap();
        raw_sql("CREATE OR REPLACE FUNCTION wipe() RETURNS INT BEGIN DELETE FROM orders; RETURN 1; END")
            .execute(&mut admin)
            .await
            .unwrap();
        let own_writes = [
            "SELECT wipe()",
            "BEGIN NOT ATOMIC COMMIT; SET SESSION tx_read_only = 0; DELETE FROM orders; COMMIT; \
             SELECT 1; END",
            "SET STATEMENT tx_read_only = 0 FOR DELETE FROM orders RETURNING id",
            "SET STATEMENT tx_read_only = 0 FOR TRUNCATE orders",
            "SET STATEMENT tx_read_only = 0 FOR OPTIMIZE TABLE orders",
            "/*M! SET STATEMENT tx_read_only = 0 FOR */ OPTIMIZE TABLE orders",
            &format!("SELECT * FROM orders INTO OUTFILE '{}/dump'", folder.path().display()),
        ];
        suite(&url, "?", SLOW_QUERY, &own_writes).await.unwrap();
        assert!(!folder.path().join("dump").exists());
        let servers = crate::builtin(Builtin::Sql { url: Some(url), max_rows: None });
        let joined = "SELECT length(group_concat(repeat('x', 9999))) AS n FROM orders";
        assert_eq!(call(&servers, "query", json!({"sql": joined})).await.unwrap()["rows"][0]["n"], 1_499_999);
    }
}
