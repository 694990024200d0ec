//! Who may do what at a server: tokens, scopes, JWTs, TLS, `Host` and `Origin`.

use crate::served::*;
use crate::team::*;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const SCOPES: [&str; 3] = ["run", "read", "approve"];

/// The routes are those of the OpenAPI document, with the scopes that it gives, so neither can drift from the other.
#[test]
fn every_route_refuses_no_token_a_wrong_scope_and_another_callers_run() {
    let project = desk("");
    let server = Served::start(&project, &[]);
    let owner = token(&project, &["owner"]);
    let stranger = token(&project, &["stranger", "--scope", &SCOPES.join(",")]);
    let single =
        SCOPES.map(|scope| (scope, token(&project, &[scope, "--scope", scope, "--caller", "owner"])));
    let run = text(&server.call(&owner, "POST /v1/runs", json!({"input": "refund"})).json()["run"]);
    let item = text(&server.rests(&run, "input_required")["inbox"][0]["id"]);
    let (mut open, mut guarded) = (BTreeSet::new(), 0);
    for (path, verbs) in server.get("/openapi.json")["paths"].as_object().unwrap() {
        for (verb, operation) in verbs.as_object().unwrap() {
            let id = if path.starts_with("/v1/inbox") { &item } else { &run };
            let route =
                format!("{} {}", verb.to_uppercase(), path.replace("{id}", id).replace("{name}", "clerk"));
            let body = match operation["operationId"].as_str().unwrap() {
                "answer" => json!({"answer": "x"}),
                "a2a" => rpc("SendMessage", json!({"message": message("x")})),
                "tellRun" | "sendMessage" => json!({"input": "x"}),
                _ => Value::Null,
            };
            let status = |token: &str| server.call(token, &route, body.clone()).status;
            if operation["security"] == json!([]) {
                // A download's link is its credential, and this one is made up.
                assert_eq!(status(""), if path.contains("{link}") { 404 } else { 200 }, "{route}");
                open.insert(path.clone());
                continue;
            }
            guarded += 1;
            assert_eq!([status(""), status("cvk_wrong")], [401, 401], "{route}");
            // The item is an approval, and the message is new work.
            let allowed = match &path[..4] {
                "/a2a" => json!([{"token": ["run"]}]),
                _ if verb == "post" && path.contains("inbox") => json!([{"token": ["approve"]}]),
                _ => operation["security"].clone(),
            };
            for (scope, token) in
                single.iter().filter(|(scope, _)| !list(&allowed).contains(&json!({"token": [scope]})))
            {
                assert_eq!(status(token), 403, "{route} with {scope}");
            }
            // A thread's name is each caller's own, so a stranger's message would only begin another thread.
            if path.contains("{id}") && operation["operationId"] != "sendMessage" {
                assert_eq!(status(&stranger), 404, "{route}");
            }
        }
    }
    assert_eq!(guarded, 25);
    assert_eq!(
        Vec::from_iter(open),
        [
            "/.well-known/agent-card.json",
            "/a2a/{name}/.well-known/agent-card.json",
            "/healthz",
            "/openapi.json",
            "/readyz",
            "/v1/downloads/{link}"
        ]
    );

    for method in [
        "GetTask",
        "CancelTask",
        "SubscribeToTask",
        "CreateTaskPushNotificationConfig",
        "GetTaskPushNotificationConfig",
        "ListTaskPushNotificationConfigs",
        "DeleteTaskPushNotificationConfig",
        "SendMessage",
    ] {
        let mut params = json!({"id": run, "taskId": run, "url": server.url, "message": message("approve")});
        params["message"]["taskId"] = json!(run);
        assert_eq!(
            server.call(&stranger, "POST /a2a/clerk", rpc(method, params)).json()["error"]["code"],
            -32001,
            "{method}"
        );
    }
    assert_eq!(server.call(&stranger, "GET /a2a/clerk/tasks", Value::Null).json()["tasks"], json!([]));
    assert_eq!(
        ["/v1/runs", "/v1/inbox"]
            .map(|path| server.call(&stranger, &format!("GET {path}"), Value::Null).json()),
        [json!([]), json!([])]
    );
    assert!(project.paid().is_empty() && list(&server.get("/v1/runs")).len() == 1);
    server.call(&single[2].1, &format!("POST /v1/inbox/{item}/approve"), Value::Null).is(200);
    server.rests(&run, "completed");
}

#[test]
fn a_token_is_held_to_its_agents_its_life_and_is_not_stored() {
    let project = desk("workflows: {w: {steps: {a: {emit: x}}}}\ntriggers: {t: {event: go, to: clerk}}");
    let server = Served::start(&project, &[]);
    let (narrow, brief) =
        (token(&project, &["narrow", "--agent", "w"]), token(&project, &["brief", "--expires", "0s"]));
    server.call(&narrow, "POST /v1/runs", json!({"to": "w"})).is(202);
    server.call(&narrow, "POST /v1/runs", json!({"input": "x"})).is(403);
    server.call(&narrow, "POST /v1/events/go", json!({})).is(403);
    server.call(&narrow, "POST /a2a/clerk", rpc("SendMessage", json!({"message": message("x")}))).is(403);
    server.call(&server.token, "POST /a2a/w", rpc("SendMessage", json!({"message": message("x")}))).is(404);
    server.call(&brief, "GET /v1/runs", Value::Null).is(401);
    project.json(0, &["token", "revoke", "narrow"]);
    server.call(&narrow, "GET /v1/runs", Value::Null).is(401);
    let stored = project.dump_store() + &server.log();
    assert!(!stored.contains(&narrow) && !stored.contains(&server.token));
}

#[test]
fn other_names_and_other_sites_are_refused_even_without_tokens() {
    let project = desk("server: {hosts: [agents.example]}");
    project.convoke(&["serve", "--no-auth", "--listen", "0.0.0.0:0"]).exits(2).says(&["loopback only"]);
    let server = Served::start(&project, &["--no-auth"]);
    let status = |name: &str, value: &str| {
        send(server.request("", "GET /v1/runs", &Value::Null).header(name, value)).unwrap().status
    };
    assert_eq!(
        ["localhost:1", "Agents.Example", "other.example", "localhost.other.example", "x@localhost"]
            .map(|host| status("host", host)),
        [200, 200, 403, 403, 403]
    );
    assert_eq!(
        [server.url.as_str(), "http://127.0.0.1:1", "https://other.example", "null"]
            .map(|origin| status("origin", origin)),
        [200, 403, 403, 403]
    );
}

#[test]
fn a_jwt_needs_its_key_issuer_audience_and_time() {
    let [key, other] = [0, 1].map(|_| KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
    let signer = |key: &KeyPair| EncodingKey::from_ec_pem(key.serialize_pem().as_bytes()).unwrap();
    let [x, y] = [1, 33].map(|start| BASE64_URL_SAFE_NO_PAD.encode(&key.public_key_raw()[start..start + 32]));
    let set = json!({"keys": [{"kty": "unknown"}, {"kty": "EC", "crv": "P-256", "x": x, "y": y}]});
    let provider = EXECUTOR.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("jwks: 'http://{}'", provider.local_addr().unwrap());
    EXECUTOR.spawn(
        axum::serve(provider, axum::Router::new().fallback(async move || axum::Json(set))).into_future(),
    );
    for keys in ["key: key.pem", &url] {
        let project = desk(&format!("server: {{jwt: {{issuer: us, audience: convoke, {keys}}}}}"));
        project.write("key.pem", key.public_key_pem());
        let server = Served::start(&project, &[]);
        let start = |changes: Value, algorithm, signer: &EncodingKey| {
            let mut claims = json!({
                "sub": "local",
                "iss": "us",
                "aud": "convoke",
                "exp": 4_000_000_000_u64,
                "scope": "openid convoke:run",
            });
            claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            server.call(
                &jsonwebtoken::encode(&Header::new(algorithm), &claims, signer).unwrap(),
                "POST /v1/runs",
                json!({"input": "x"}),
            )
        };
        assert_eq!(start(json!({}), Algorithm::ES256, &signer(&key)).is(202).json()["caller"], "jwt:local");
        let wrong = [
            json!({"iss": "them"}),
            json!({"aud": "other"}),
            json!({"exp": 1}),
            json!({"nbf": 3_999_999_999_u64}),
            json!({"scope": "read"}),
            json!({"agents": []}),
        ];
        assert_eq!(
            wrong.map(|changes| start(changes, Algorithm::ES256, &signer(&key)).status),
            [401, 401, 401, 401, 403, 403]
        );
        start(json!({}), Algorithm::ES256, &signer(&other)).is(401);
        start(
            json!({}),
            Algorithm::HS256,
            &EncodingKey::from_secret(key.public_key_pem().as_bytes()).unwrap(),
        )
        .is(401);
    }
}

/// Writes `cert.pem` and `key.pem` for 127.0.0.1, and `ca.pem` for the new authority that signs them.
fn write_certificates(project: &convoke_testkit::Project) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let new_key = || KeyPair::generate().expect("a key");
    let authority = CertifiedIssuer::self_signed(authority, new_key()).expect("an authority");
    let key = new_key();
    let for_loopback = CertificateParams::new(["127.0.0.1".into()]).expect("a valid name");
    let certificate = for_loopback.signed_by(&key, &authority).expect("a certificate").pem();
    project.write("ca.pem", authority.pem());
    project.write("cert.pem", certificate);
    project.write("key.pem", key.serialize_pem());
}

#[test]
fn an_mcp_server_is_trusted_only_if_the_systems_certificates_vouch_for_it() {
    let project = desk("server: {tls: {cert: cert.pem, key: key.pem}}");
    write_certificates(&project);
    let server = Served::start(&project, &[]);
    let client = unscripted(&format!(
        "agents: {{a: {{instructions: A., tools: [far]}}}}\n\
         mcp_servers: {{far: {{url: '{}/mcp', headers: {{Authorization: Bearer {}}}}}}}",
        server.url, server.token
    ));
    write_certificates(&client);
    let list_tools = |trusted: &convoke_testkit::Project| {
        let mut command = client.command(&["mcp", "tools"]);
        command.env("SSL_CERT_FILE", trusted.path("ca.pem"));
        Running::start(command).wait()
    };
    list_tools(&project).exits(0).says(&["far.clerk"]);
    list_tools(&client).exits(1).says(&["certificate"]);
}

#[test]
fn mutual_tls_lets_in_only_a_client_with_a_certificate() {
    let project = desk("server: {tls: {cert: cert.pem, key: key.pem, client_ca: ca.pem}}");
    write_certificates(&project);
    let server = Served::start(&project, &[]);
    for (identity, code) in [("client_cert: own.pem", 0), ("", 1)] {
        let client = unscripted(&format!(
            "agents: {{far: {{a2a: '{}', token: {}, ca: ca.pem, {identity}}}}}",
            server.url, server.token
        ));
        client.write("ca.pem", project.read("ca.pem"));
        client.write("own.pem", project.read("cert.pem") + &project.read("key.pem"));
        client.json(code, &["a2a", "send", "far", "x"]);
    }
    assert!(server.url.starts_with("https://") && project.model.requests().len() == 1);
}

#[test]
fn a_stream_ends_with_its_token_and_an_mcp_session_serves_only_its_caller() {
    let project = desk("");
    let (server, own) = (Served::start(&project, &[]), token(&project, &["own"]));
    let mcp = |token: &str, body: Value| {
        server.request(token, "POST /mcp", &body).header("accept", "application/json, text/event-stream")
    };
    let hello = json!({
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "x", "version": "1"},
    });
    let session = send(mcp(&own, rpc("initialize", hello))).unwrap().headers["mcp-session-id"].clone();
    let status = |token: &str| {
        send(
            mcp(token, json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))
                .header("mcp-session-id", &session),
        )
        .unwrap()
        .status
    };
    assert_eq!([status(&server.token), status(&own)], [404, 202]);

    let run = text(&server.call(&own, "POST /v1/runs", json!({"input": "ask"})).json()["run"]);
    let stream = EXECUTOR
        .block_on(server.request(&own, &format!("GET /v1/runs/{run}/events"), &Value::Null).send())
        .unwrap();
    project.json(0, &["token", "revoke", "own"]);
    contains(&EXECUTOR.block_on(stream.text()).unwrap(), &["run_started"]);
}

#[test]
fn a_token_for_one_agent_neither_reads_nor_wakes_the_runs_of_another() {
    let project = desk("  faq: {instructions: Faq.}\nworkflows: {pay: {steps: {a: {wait_for: go}}}}");
    let served = Served::start(&project, &[]);
    let [wide, narrow] = [&["wide"][..], &["narrow", "--agent", "faq"]]
        .map(|args| token(&project, &[args, &["--caller", "shop"]].concat()));
    let submit = |token: &str, body| text(&served.call(token, "POST /v1/runs", body).is(202).json()["run"]);
    let (asking, waiting) = (submit(&wide, json!({"input": "ask"})), submit(&wide, json!({"to": "pay"})));
    served.rests(&submit(&wide, json!({"input": "PRIVATE", "thread": "t"})), "completed");
    let item = text(&served.rests(&asking, "input_required")["inbox"][0]["id"]);
    for path in [
        format!("runs/{asking}"),
        format!("runs/{asking}/events"),
        format!("runs/{asking}/tasks"),
        format!("inbox/{item}"),
    ] {
        served.call(&narrow, &format!("GET /v1/{path}"), json!(null)).is(404);
    }
    for path in ["runs", "inbox"] {
        assert_eq!(served.call(&narrow, &format!("GET /v1/{path}"), json!(null)).is(200).json(), json!([]));
    }
    let own =
        served.rests(&submit(&narrow, json!({"input": "Hi.", "to": "faq", "thread": "t"})), "completed");
    assert_eq!(own["output"], "好的 Hi.");

    served.call(&narrow, "POST /v1/events/go", json!({"by": "narrow"})).is(202);
    served.call(&wide, "POST /v1/events/go", json!({"by": "wide"})).is(202);
    assert_eq!(served.rests(&waiting, "completed")["output"], json!({"by": "wide"}));
}
