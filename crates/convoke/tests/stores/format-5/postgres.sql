SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA convoke;
CREATE FUNCTION convoke.iif(boolean, anycompatible, anycompatible) RETURNS anycompatible
    LANGUAGE sql IMMUTABLE
    AS $_$SELECT CASE WHEN $1 THEN $2 ELSE $3 END$_$;
CREATE FUNCTION convoke.instr(text, text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $_$SELECT strpos($1, $2) > 0$_$;
CREATE FUNCTION convoke.matches_any(text, text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $_$
    SELECT EXISTS (
        SELECT FROM json_array_elements_text($1::json) pattern
        WHERE $2 LIKE translate(regexp_replace(pattern, '([%_!])', '!\1', 'g'), '*?', '%_') ESCAPE '!'
    )
$_$;
CREATE FUNCTION convoke.texts(text) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    AS $_$SELECT ARRAY(SELECT json_array_elements_text($1::json))$_$;
CREATE TEXT SEARCH DICTIONARY convoke.stems (
    TEMPLATE = pg_catalog.snowball,
    language = 'english' );
CREATE TEXT SEARCH CONFIGURATION convoke.stems (
    PARSER = pg_catalog."default" );
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR asciiword WITH convoke.stems;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR word WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR numword WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR email WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR url WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR host WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR sfloat WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR version WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR hword_numpart WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR hword_part WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR hword_asciipart WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR numhword WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR asciihword WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR hword WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR url_path WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR file WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR "float" WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR "int" WITH simple;
ALTER TEXT SEARCH CONFIGURATION convoke.stems
    ADD MAPPING FOR uint WITH simple;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE convoke.owners (
    id text NOT NULL,
    session integer NOT NULL,
    beat timestamp with time zone NOT NULL,
    lease interval NOT NULL,
    crew text,
    cluster text DEFAULT ''::text NOT NULL
);
CREATE VIEW convoke.alive AS
 SELECT owners.id
   FROM convoke.owners
  WHERE (((GREATEST(owners.beat, pg_postmaster_start_time()) + owners.lease) > statement_timestamp()) AND ((owners.beat < pg_postmaster_start_time()) OR (owners.session IN ( SELECT pg_stat_get_activity.pid
           FROM pg_stat_get_activity(NULL::integer) pg_stat_get_activity(datid, pid, usesysid, application_name, state, query, wait_event_type, wait_event, xact_start, query_start, backend_start, state_change, client_addr, client_hostname, client_port, backend_xid, backend_xmin, backend_type, ssl, sslversion, sslcipher, sslbits, ssl_client_dn, ssl_client_serial, ssl_issuer_dn, gss_auth, gss_princ, gss_enc, leader_pid, query_id)))));
CREATE TABLE convoke.artifacts (
    run text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C",
    size bigint NOT NULL,
    task text DEFAULT ''::text NOT NULL,
    given_name text DEFAULT ''::text NOT NULL
);
CREATE TABLE convoke.blobs (
    run text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C",
    bytes bytea NOT NULL
);
CREATE TABLE convoke.cache (
    key text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL,
    until bigint NOT NULL
);
CREATE TABLE convoke.channel_records (
    cluster text NOT NULL,
    channel text NOT NULL,
    kind text NOT NULL,
    id text NOT NULL,
    "time" bigint NOT NULL,
    body text
);
CREATE TABLE convoke.clusters (
    file text NOT NULL,
    name text NOT NULL,
    place text NOT NULL,
    id text NOT NULL
);
CREATE TABLE convoke.couriers (
    seal text NOT NULL,
    owner text NOT NULL,
    cluster text DEFAULT ''::text NOT NULL
);
CREATE TABLE convoke.definitions (
    hash text NOT NULL COLLATE pg_catalog."C",
    body text NOT NULL
);
CREATE TABLE convoke.duties (
    cluster text NOT NULL,
    name text NOT NULL,
    owner text NOT NULL
);
CREATE TABLE convoke.events (
    run text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    "time" bigint NOT NULL,
    task text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL,
    outside boolean NOT NULL,
    body text NOT NULL,
    needs text
);
CREATE TABLE convoke.format (
    version bigint NOT NULL,
    written_by text NOT NULL
);
CREATE TABLE convoke.heard (
    run text NOT NULL COLLATE pg_catalog."C",
    signal bigint NOT NULL,
    task text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE convoke.identity (
    id text NOT NULL
);
CREATE TABLE convoke.inbox (
    id text NOT NULL COLLATE pg_catalog."C",
    run text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    call text,
    kind text NOT NULL,
    expires_at bigint,
    status text NOT NULL,
    decided_by text
);
CREATE TABLE convoke.listeners (
    run text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    caller text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    listener text NOT NULL,
    until bigint
);
CREATE UNLOGGED TABLE convoke.live_text (
    id bigint NOT NULL,
    run text NOT NULL COLLATE pg_catalog."C",
    reply text NOT NULL,
    origin text NOT NULL,
    is_last boolean NOT NULL,
    "time" bigint NOT NULL,
    body text NOT NULL
);
CREATE UNLOGGED SEQUENCE convoke.live_text_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE convoke.live_text_id_seq OWNED BY convoke.live_text.id;
CREATE TABLE convoke.locks (
    place bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    run text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    granted boolean DEFAULT false NOT NULL
);
ALTER TABLE convoke.locks ALTER COLUMN place ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME convoke.locks_place_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE convoke.logins (
    name text NOT NULL,
    seal text NOT NULL,
    sealed bytea NOT NULL
);
CREATE TABLE convoke.memories (
    id bigint NOT NULL,
    caller text NOT NULL COLLATE pg_catalog."C",
    memory text NOT NULL,
    text text NOT NULL,
    agent text NOT NULL,
    run text NOT NULL COLLATE pg_catalog."C",
    "time" bigint NOT NULL,
    cluster text DEFAULT ''::text NOT NULL,
    vector bytea,
    vector_model text
);
ALTER TABLE convoke.memories ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME convoke.memories_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE convoke.memory_terms (
    rowid bigint NOT NULL,
    terms text NOT NULL,
    stems tsvector GENERATED ALWAYS AS (to_tsvector('convoke.stems'::regconfig, terms)) STORED
);
CREATE TABLE convoke.message_keys (
    cluster text NOT NULL,
    caller text NOT NULL,
    user_name text NOT NULL,
    key text NOT NULL,
    fingerprint text NOT NULL COLLATE pg_catalog."C",
    run text NOT NULL COLLATE pg_catalog."C",
    "time" bigint NOT NULL
);
CREATE TABLE convoke.model_usage (
    run text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL,
    model text NOT NULL,
    tokens bigint NOT NULL,
    cost double precision,
    unpriced_calls bigint NOT NULL
);
CREATE TABLE convoke.notice_addresses (
    cluster text NOT NULL,
    address text NOT NULL,
    place bigint NOT NULL,
    kinds text NOT NULL,
    targets text
);
CREATE TABLE convoke.notices (
    cluster text NOT NULL,
    address text NOT NULL,
    run text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    kind text NOT NULL,
    due_at bigint NOT NULL,
    refusals bigint NOT NULL
);
CREATE TABLE convoke.past_turns (
    run text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE convoke.run_texts (
    run text NOT NULL COLLATE pg_catalog."C",
    text text NOT NULL
);
CREATE TABLE convoke.runs (
    id text NOT NULL COLLATE pg_catalog."C",
    caller text NOT NULL COLLATE pg_catalog."C",
    target text NOT NULL,
    key text COLLATE pg_catalog."C",
    fingerprint text,
    thread text COLLATE pg_catalog."C",
    definitions text NOT NULL COLLATE pg_catalog."C",
    catalog text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    input_tokens bigint DEFAULT 0 NOT NULL,
    output_tokens bigint DEFAULT 0 NOT NULL,
    cached_tokens bigint DEFAULT 0 NOT NULL,
    cost double precision,
    created_at bigint NOT NULL,
    ended_at bigint,
    status_at bigint NOT NULL,
    due_at bigint,
    hops bigint NOT NULL,
    last_seq bigint DEFAULT 0 NOT NULL,
    mail_seq bigint DEFAULT 0 NOT NULL,
    seen_seq bigint DEFAULT 0 NOT NULL,
    signal_id bigint NOT NULL,
    owner text,
    fence bigint DEFAULT 0 NOT NULL,
    wants text,
    homes text[],
    sent text,
    sent_at bigint,
    pause bigint,
    cache_write_tokens bigint DEFAULT 0 NOT NULL,
    reasoning_tokens bigint DEFAULT 0 NOT NULL,
    unpriced_calls bigint DEFAULT 0 NOT NULL,
    cluster text DEFAULT ''::text NOT NULL,
    warnings bigint DEFAULT 0 NOT NULL,
    user_name text DEFAULT ''::text NOT NULL,
    visible text DEFAULT ''::text NOT NULL,
    turn bigint DEFAULT 1 NOT NULL,
    messages bigint DEFAULT 0 NOT NULL,
    messages_taken bigint DEFAULT 0 NOT NULL,
    next_run text,
    canceled bigint DEFAULT 0 NOT NULL,
    workspace text COLLATE pg_catalog."C"
);
CREATE TABLE convoke.sessions (
    hash text NOT NULL,
    until bigint NOT NULL,
    sealed bytea NOT NULL
);
CREATE TABLE convoke.signals (
    id bigint NOT NULL,
    caller text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    payload text NOT NULL,
    key text COLLATE pg_catalog."C",
    hops bigint NOT NULL,
    cluster text DEFAULT ''::text NOT NULL,
    targets text,
    user_name text DEFAULT ''::text NOT NULL
);
ALTER TABLE convoke.signals ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME convoke.signals_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE convoke.skill_packages (
    definitions text NOT NULL COLLATE pg_catalog."C",
    package text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE convoke.tasks (
    run text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    step text,
    agent text NOT NULL,
    state text NOT NULL,
    waiting_for text,
    since bigint NOT NULL,
    created_at bigint NOT NULL,
    attempt bigint DEFAULT 1 NOT NULL,
    ended_seq bigint,
    error text,
    input_tokens bigint DEFAULT 0 NOT NULL,
    output_tokens bigint DEFAULT 0 NOT NULL,
    cached_tokens bigint DEFAULT 0 NOT NULL,
    cost double precision,
    cache_write_tokens bigint DEFAULT 0 NOT NULL,
    reasoning_tokens bigint DEFAULT 0 NOT NULL,
    unpriced_calls bigint DEFAULT 0 NOT NULL
);
CREATE TABLE convoke.thread_summaries (
    run text NOT NULL COLLATE pg_catalog."C",
    cluster text NOT NULL,
    caller text NOT NULL,
    user_name text NOT NULL,
    thread text NOT NULL,
    visible text NOT NULL,
    through bigint NOT NULL,
    notes text NOT NULL
);
CREATE TABLE convoke.tokens (
    name text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C",
    body text NOT NULL,
    revoked_at bigint,
    cluster text DEFAULT ''::text NOT NULL
);
CREATE TABLE convoke.triggers (
    name text NOT NULL COLLATE pg_catalog."C",
    cause text NOT NULL,
    cursor bigint NOT NULL,
    run text COLLATE pg_catalog."C",
    cluster text DEFAULT ''::text NOT NULL
);
CREATE TABLE convoke.webhooks (
    run text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    sealed bytea NOT NULL,
    seen bigint
);
CREATE TABLE convoke.workspace_chunks (
    workspace text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C",
    bytes bytea NOT NULL
);
CREATE TABLE convoke.workspace_entries (
    workspace text NOT NULL COLLATE pg_catalog."C",
    path bytea NOT NULL,
    kind text NOT NULL,
    mode bigint NOT NULL,
    size bigint NOT NULL,
    modified bigint NOT NULL,
    content text NOT NULL
);
ALTER TABLE ONLY convoke.live_text ALTER COLUMN id SET DEFAULT nextval('convoke.live_text_id_seq'::regclass);
INSERT INTO convoke.artifacts VALUES ('1mb5jb1qhsawxnhr', 'receipt.md', 'e3bcbaaa335903850d481e24b97f367cc372ddd2b97bd97181411401ff0d9d16', 18, 'main', 'receipt.md');
INSERT INTO convoke.blobs VALUES ('1mb5jb1qhsawxnhr', 'e3bcbaaa335903850d481e24b97f367cc372ddd2b97bd97181411401ff0d9d16', '\xe694b6e68daeefbc9a66696e69736865640a');
INSERT INTO convoke.clusters VALUES ('cluster.yaml', '', 'shop:/srv/shop', 'cluster.yaml');
INSERT INTO convoke.definitions VALUES ('d41132cadff8f4245e912f2ab0629c72a02b26f06a33d322cae8f5e36c7cf208', '{"constraints":null,"agents":{"clerk":{"description":"","instructions":"Clerk.","model":"default","tools":["shop.*"],"rules":[],"skills":[],"preload":[],"max_skills":null,"delegates":[],"route":false,"must_use":[],"ask_user":false,"isolated":false,"memory":null,"max_tools":null,"summary_model":null,"remote":null,"terms":{"input":null,"output":null,"checks":[],"review":null,"artifacts":[],"limits":{"tokens":null,"cost":null,"time":null,"turns":null,"hops":null,"tasks":null,"parallel":null,"expiry":{"approval":null,"question":null,"uncertain":null}},"approve":false}}},"workflows":{"settle":{"description":"","steps":{"order":{"work":{"tool":"shop.get_order"},"task":null,"args":{"id":"A1"},"needs":[],"after":[],"when":null,"for_each":null,"terms":{"input":null,"output":null,"checks":[],"review":null,"artifacts":[],"limits":{"tokens":null,"cost":null,"time":null,"turns":null,"hops":null,"tasks":null,"parallel":null,"expiry":{"approval":null,"question":null,"uncertain":null}},"approve":false},"retries":0,"fallback":null,"on_failure":"fail","undo":null,"redo":null,"lock":null,"cache":null},"money":{"work":{"agent":"clerk"},"task":"{{ input }}","args":null,"needs":["order"],"after":[],"when":null,"for_each":null,"terms":{"input":null,"output":null,"checks":[],"review":null,"artifacts":[],"limits":{"tokens":null,"cost":null,"time":null,"turns":null,"hops":null,"tasks":null,"parallel":null,"expiry":{"approval":null,"question":null,"uncertain":null}},"approve":false},"retries":0,"fallback":null,"on_failure":"fail","undo":null,"redo":null,"lock":"{{ input }}","cache":null}},"result":null,"terms":{"input":null,"output":null,"checks":[],"review":null,"artifacts":[{"name":"receipt.md","source":"收据：{{ output }}\n"}],"limits":{"tokens":null,"cost":null,"time":null,"turns":null,"hops":null,"tasks":null,"parallel":null,"expiry":{"approval":null,"question":null,"uncertain":null}},"approve":false}}},"skills":{},"limits":{"tokens":null,"cost":null,"time":null,"turns":null,"hops":null,"tasks":null,"parallel":null,"expiry":{"approval":null,"question":null,"uncertain":null}}}');
INSERT INTO convoke.definitions VALUES ('2073c8a526ef3de3aac5011b31372cb761ecaf3537d89a0c436fbec5ec78f769', '{"servers":{"shop":[{"name":"shop.echo","offered":"shop__echo","description":"","parameters":{"type":"object"},"rule":"read","idempotent":false,"repeats":1,"read_only":true,"built_in":false},{"name":"shop.get_order","offered":"shop__get_order","description":"","parameters":{"type":"object"},"rule":"read","idempotent":false,"repeats":1,"read_only":true,"built_in":false},{"name":"shop.get_stock","offered":"shop__get_stock","description":"","parameters":{"type":"object"},"rule":"read","idempotent":false,"repeats":1,"read_only":true,"built_in":false},{"name":"shop.flaky","offered":"shop__flaky","description":"","parameters":{"type":"object"},"rule":"read","idempotent":false,"repeats":1,"read_only":true,"built_in":false},{"name":"shop.text","offered":"shop__text","description":"","parameters":{"type":"object"},"rule":"read","idempotent":false,"repeats":1,"read_only":true,"built_in":false},{"name":"shop.env","offered":"shop__env","description":"","parameters":{"type":"object"},"rule":"read","idempotent":false,"repeats":1,"read_only":true,"built_in":false},{"name":"shop.pay","offered":"shop__pay","description":"","parameters":{"type":"object","properties":{"amount":{"type":"integer"}},"required":["amount"]},"rule":"write","idempotent":false,"repeats":1,"read_only":false,"built_in":false},{"name":"shop.refund","offered":"shop__refund","description":"","parameters":{"type":"object","properties":{"amount":{"type":"integer"}},"required":["amount"]},"rule":"ask","idempotent":false,"repeats":1,"read_only":false,"built_in":false},{"name":"shop.put","offered":"shop__put","description":"","parameters":{"type":"object","properties":{"amount":{"type":"integer"}},"required":["amount"]},"rule":"ask","idempotent":true,"repeats":1,"read_only":false,"built_in":false}]},"agents":{}}');
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 1, 1798704563954, 'main', 'settle', false, '{"type":"run_started","request":{"to":"settle","input":"finished","caller":"local","thread":"t","history":{"turn":1},"today":{"date":"2026-12-31","weekday":"Thursday","zone":"UTC+00:00"}}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 2, 1798704563954, 'main', 'settle', false, '{"type":"task_created","assignment":{"work":{"workflow":"settle"},"text":"finished","hops":0,"role":"worker"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 3, 1798704563965, 'main', 'settle', false, '{"type":"step_started","step":"order","node":0}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 4, 1798704563965, 'main', 'settle', false, '{"type":"child_started","child":"main/order","slot":[0,0],"given":"edcb0565a82964c3bf85"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 5, 1798704563965, 'main/order', 'shop.get_order', false, '{"type":"task_created","assignment":{"work":{"tool":"shop.get_order"},"step":"order","workflow":"settle","args":{"id":"A1"},"hops":0,"role":"worker"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 6, 1798704563965, 'main', 'settle', false, '{"type":"state_changed","state":"waiting_subagent","waiting_for":"order"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 7, 1798704563965, 'main/order', 'shop.get_order', false, '{"type":"call_started","call":"step.1","tool":"shop.get_order","args":{"id":"A1"},"rule":"read","repeatable":true}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 8, 1798704563965, 'main/order', 'shop.get_order', false, '{"type":"state_changed","state":"running"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 9, 1798704563970, 'main/order', 'shop.get_order', false, '{"type":"call_ended","call":"step.1","value":{"status":"paid","skus":["X1","Y2"]},"ms":2}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 10, 1798704563970, 'main/order', 'shop.get_order', false, '{"type":"task_ended","state":"completed","output":{"status":"paid","skus":["X1","Y2"]}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 11, 1798704563970, 'main', 'settle', false, '{"type":"child_ended","child":"main/order","ending":{"state":"completed","output":{"status":"paid","skus":["X1","Y2"]}}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 12, 1798704563970, 'main', 'settle', false, '{"type":"step_ended","step":"order","node":0,"state":"completed"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 13, 1798704563970, 'main', 'settle', false, '{"type":"step_started","step":"money","node":1}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 14, 1798704563970, 'main', 'settle', false, '{"type":"child_started","child":"main/money","slot":[1,0],"given":"633c5a8f043e2f89cce0"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 15, 1798704563970, 'main/money', 'clerk', false, '{"type":"task_created","assignment":{"work":{"agent":"clerk"},"step":"money","workflow":"settle","text":"finished","needs":{"order":{"status":"paid","skus":["X1","Y2"]}},"lock":"finished","hops":0,"role":"worker"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 16, 1798704563970, 'main', 'settle', false, '{"type":"state_changed","state":"waiting_subagent","waiting_for":"money"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 17, 1798704563970, 'main/money', 'clerk', false, '{"type":"lock_requested","lock":"finished"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 18, 1798704563970, 'main/money', 'clerk', false, '{"type":"state_changed","state":"waiting_event","waiting_for":"the lock `finished`"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 19, 1798704563971, 'main/money', 'clerk', true, '{"type":"lock_granted","lock":"finished"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 20, 1798704563973, 'main/money', 'clerk', false, '{"type":"state_changed","state":"running"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 21, 1798704564018, 'main/money', 'clerk', false, '{"type":"model_replied","model":"default","reply":{"text":"finished"},"usage":{"input_tokens":188,"output_tokens":12,"cached_tokens":0,"cost":null},"ms":43}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 22, 1798704564018, 'main/money', 'clerk', false, '{"type":"task_ended","state":"completed","output":"finished"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 23, 1798704564018, 'main', 'settle', false, '{"type":"child_ended","child":"main/money","ending":{"state":"completed","output":"finished"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 24, 1798704564018, 'main', 'settle', false, '{"type":"step_ended","step":"money","node":1,"state":"completed"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1qhsawxnhr', 25, 1798704564018, 'main', 'settle', false, '{"type":"task_ended","state":"completed","output":"finished","wrote":true,"artifacts":[{"name":"receipt.md","file":"e3bcbaaa335903850d481e24b97f367cc372ddd2b97bd97181411401ff0d9d16","size":18}]}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 1, 1798704564097, 'main', 'settle', false, '{"type":"run_started","request":{"to":"settle","input":"waiting","caller":"local","thread":"t","history":{"turn":2,"runs":[["1mb5jb1qhsawxnhr",25]]},"today":{"date":"2026-12-31","weekday":"Thursday","zone":"UTC+00:00"}}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 2, 1798704564097, 'main', 'settle', false, '{"type":"task_created","assignment":{"work":{"workflow":"settle"},"text":"waiting","hops":0,"role":"worker"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 3, 1798704564106, 'main', 'settle', false, '{"type":"step_started","step":"order","node":0}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 4, 1798704564106, 'main', 'settle', false, '{"type":"child_started","child":"main/order","slot":[0,0],"given":"edcb0565a82964c3bf85"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 5, 1798704564106, 'main/order', 'shop.get_order', false, '{"type":"task_created","assignment":{"work":{"tool":"shop.get_order"},"step":"order","workflow":"settle","args":{"id":"A1"},"hops":0,"role":"worker"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 6, 1798704564106, 'main', 'settle', false, '{"type":"state_changed","state":"waiting_subagent","waiting_for":"order"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 7, 1798704564106, 'main/order', 'shop.get_order', false, '{"type":"call_started","call":"step.1","tool":"shop.get_order","args":{"id":"A1"},"rule":"read","repeatable":true}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 8, 1798704564106, 'main/order', 'shop.get_order', false, '{"type":"state_changed","state":"running"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 9, 1798704564111, 'main/order', 'shop.get_order', false, '{"type":"call_ended","call":"step.1","value":{"status":"paid","skus":["X1","Y2"]},"ms":1}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 10, 1798704564111, 'main/order', 'shop.get_order', false, '{"type":"task_ended","state":"completed","output":{"status":"paid","skus":["X1","Y2"]}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 11, 1798704564111, 'main', 'settle', false, '{"type":"child_ended","child":"main/order","ending":{"state":"completed","output":{"status":"paid","skus":["X1","Y2"]}}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 12, 1798704564111, 'main', 'settle', false, '{"type":"step_ended","step":"order","node":0,"state":"completed"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 13, 1798704564111, 'main', 'settle', false, '{"type":"step_started","step":"money","node":1}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 14, 1798704564111, 'main', 'settle', false, '{"type":"child_started","child":"main/money","slot":[1,0],"given":"be830c1abde30bea366b"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 15, 1798704564111, 'main/money', 'clerk', false, '{"type":"task_created","assignment":{"work":{"agent":"clerk"},"step":"money","workflow":"settle","text":"waiting","needs":{"order":{"status":"paid","skus":["X1","Y2"]}},"lock":"waiting","hops":0,"role":"worker"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 16, 1798704564111, 'main', 'settle', false, '{"type":"state_changed","state":"waiting_subagent","waiting_for":"money"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 17, 1798704564111, 'main/money', 'clerk', false, '{"type":"lock_requested","lock":"waiting"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 18, 1798704564111, 'main/money', 'clerk', false, '{"type":"state_changed","state":"waiting_event","waiting_for":"the lock `waiting`"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 19, 1798704564112, 'main/money', 'clerk', true, '{"type":"lock_granted","lock":"waiting"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 20, 1798704564114, 'main/money', 'clerk', false, '{"type":"state_changed","state":"running"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 21, 1798704564119, 'main/money', 'clerk', false, '{"type":"model_replied","model":"default","reply":{"calls":[{"id":"c1","name":"shop__refund","arguments":"{\"amount\": 2}"}]},"usage":{"input_tokens":188,"output_tokens":12,"cached_tokens":0,"cost":null},"ms":3}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 22, 1798704564119, 'main/money', 'clerk', false, '{"type":"asked","item":"8d6282e93b5f","ask":{"about":"call","call":"1.1","tool":"shop.refund","args":{"amount":2},"schema":{"type":"object","properties":{"amount":{"type":"integer"}},"required":["amount"]}}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 23, 1798704564119, 'main/money', 'clerk', false, '{"type":"state_changed","state":"input_required","waiting_for":"approval to call shop.refund (8d6282e93b5f)"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1vz9pghcdy', 24, 1798704564121, 'main', 'settle', false, '{"type":"run_waiting","items":["8d6282e93b5f"]}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 1, 1798704564201, 'main', 'settle', false, '{"type":"run_started","request":{"to":"settle","input":"uncertain","caller":"local","thread":"t","history":{"turn":3,"runs":[["1mb5jb1qhsawxnhr",25],["1mb5jb1vz9pghcdy",24]]},"today":{"date":"2026-12-31","weekday":"Thursday","zone":"UTC+00:00"}}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 2, 1798704564201, 'main', 'settle', false, '{"type":"task_created","assignment":{"work":{"workflow":"settle"},"text":"uncertain","hops":0,"role":"worker"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 3, 1798704564210, 'main', 'settle', false, '{"type":"step_started","step":"order","node":0}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 4, 1798704564210, 'main', 'settle', false, '{"type":"child_started","child":"main/order","slot":[0,0],"given":"edcb0565a82964c3bf85"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 5, 1798704564210, 'main/order', 'shop.get_order', false, '{"type":"task_created","assignment":{"work":{"tool":"shop.get_order"},"step":"order","workflow":"settle","args":{"id":"A1"},"hops":0,"role":"worker"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 6, 1798704564210, 'main', 'settle', false, '{"type":"state_changed","state":"waiting_subagent","waiting_for":"order"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 7, 1798704564210, 'main/order', 'shop.get_order', false, '{"type":"call_started","call":"step.1","tool":"shop.get_order","args":{"id":"A1"},"rule":"read","repeatable":true}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 8, 1798704564210, 'main/order', 'shop.get_order', false, '{"type":"state_changed","state":"running"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 9, 1798704564214, 'main/order', 'shop.get_order', false, '{"type":"call_ended","call":"step.1","value":{"status":"paid","skus":["X1","Y2"]},"ms":1}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 10, 1798704564214, 'main/order', 'shop.get_order', false, '{"type":"task_ended","state":"completed","output":{"status":"paid","skus":["X1","Y2"]}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 11, 1798704564214, 'main', 'settle', false, '{"type":"child_ended","child":"main/order","ending":{"state":"completed","output":{"status":"paid","skus":["X1","Y2"]}}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 12, 1798704564214, 'main', 'settle', false, '{"type":"step_ended","step":"order","node":0,"state":"completed"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 13, 1798704564214, 'main', 'settle', false, '{"type":"step_started","step":"money","node":1}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 14, 1798704564214, 'main', 'settle', false, '{"type":"child_started","child":"main/money","slot":[1,0],"given":"82619c54a3a0ee5a5705"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 15, 1798704564214, 'main/money', 'clerk', false, '{"type":"task_created","assignment":{"work":{"agent":"clerk"},"step":"money","workflow":"settle","text":"uncertain","needs":{"order":{"status":"paid","skus":["X1","Y2"]}},"lock":"uncertain","hops":0,"role":"worker"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 16, 1798704564214, 'main', 'settle', false, '{"type":"state_changed","state":"waiting_subagent","waiting_for":"money"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 17, 1798704564214, 'main/money', 'clerk', false, '{"type":"lock_requested","lock":"uncertain"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 18, 1798704564214, 'main/money', 'clerk', false, '{"type":"state_changed","state":"waiting_event","waiting_for":"the lock `uncertain`"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 19, 1798704564215, 'main/money', 'clerk', true, '{"type":"lock_granted","lock":"uncertain"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 20, 1798704564217, 'main/money', 'clerk', false, '{"type":"state_changed","state":"running"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 21, 1798704564223, 'main/money', 'clerk', false, '{"type":"model_replied","model":"default","reply":{"calls":[{"id":"c1","name":"shop__pay","arguments":"{\"amount\": 3, \"die\": true}"}]},"usage":{"input_tokens":188,"output_tokens":12,"cached_tokens":0,"cost":null},"ms":3}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 22, 1798704564223, 'main/money', 'clerk', false, '{"type":"call_started","call":"1.1","tool":"shop.pay","args":{"amount":3,"die":true},"rule":"write","repeatable":false}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 23, 1798704564227, 'main/money', 'clerk', false, '{"type":"call_lost","call":"1.1","reason":"the server ended (exit status: 7). Run its command by hand to see why. Its stderr:\n    the shop has burnt down","ms":2}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 24, 1798704564227, 'main/money', 'clerk', false, '{"type":"asked","item":"1310288b1e0b","ask":{"about":"uncertain","call":"1.1","tool":"shop.pay","args":{"amount":3,"die":true},"schema":{"type":"object","properties":{"amount":{"type":"integer"}},"required":["amount"]},"reason":"the server ended (exit status: 7). Run its command by hand to see why. Its stderr:\n    the shop has burnt down"}}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 25, 1798704564227, 'main/money', 'clerk', false, '{"type":"state_changed","state":"input_required","waiting_for":"word on whether shop.pay happened (1310288b1e0b)"}', NULL);
INSERT INTO convoke.events VALUES ('1mb5jb1z7h422rnv', 26, 1798704564228, 'main', 'settle', false, '{"type":"run_waiting","items":["1310288b1e0b"]}', NULL);
INSERT INTO convoke.format VALUES (5, '0.1.0');
INSERT INTO convoke.identity VALUES ('33e04ddb');
INSERT INTO convoke.inbox VALUES ('8d6282e93b5f', '1mb5jb1vz9pghcdy', 'main/money', 22, '1.1', 'approval', NULL, 'open', NULL);
INSERT INTO convoke.inbox VALUES ('1310288b1e0b', '1mb5jb1z7h422rnv', 'main/money', 24, NULL, 'uncertain', NULL, 'open', NULL);
INSERT INTO convoke.locks VALUES (2, 'waiting', '1mb5jb1vz9pghcdy', 'main/money', true);
INSERT INTO convoke.locks VALUES (3, 'uncertain', '1mb5jb1z7h422rnv', 'main/money', true);
INSERT INTO convoke.model_usage VALUES ('1mb5jb1qhsawxnhr', 'clerk', 'default', 200, NULL, 1);
INSERT INTO convoke.model_usage VALUES ('1mb5jb1vz9pghcdy', 'clerk', 'default', 200, NULL, 1);
INSERT INTO convoke.model_usage VALUES ('1mb5jb1z7h422rnv', 'clerk', 'default', 200, NULL, 1);
INSERT INTO convoke.past_turns VALUES ('1mb5jb1qhsawxnhr', 25, '[{"number":1,"messages":[{"speaker":"user","text":"finished","handle":"request.1"},{"speaker":"assistant","text":"finished","handle":"answer.1"}],"work":["\"turn.1/result.1\": shop__get_order {\"id\":\"A1\"}","\"turn.1/result.2\": the step `money`, given to `clerk`: completed","\"turn.1/artifact.1\": the file receipt.md"]}]');
INSERT INTO convoke.past_turns VALUES ('1mb5jb1vz9pghcdy', 24, '[{"number":2,"messages":[{"speaker":"user","text":"waiting","handle":"request.2"},{"speaker":"assistant","text":"[This turn has not ended yet.]","handle":"answer.2"}],"work":["\"turn.2/result.1\": shop__get_order {\"id\":\"A1\"}"]}]');
INSERT INTO convoke.run_texts VALUES ('1mb5jb1qhsawxnhr', 'finished
finished
');
INSERT INTO convoke.run_texts VALUES ('1mb5jb1vz9pghcdy', 'waiting
');
INSERT INTO convoke.run_texts VALUES ('1mb5jb1z7h422rnv', 'uncertain
');
INSERT INTO convoke.runs VALUES ('1mb5jb1qhsawxnhr', 'local', 'settle', NULL, NULL, 't', 'd41132cadff8f4245e912f2ab0629c72a02b26f06a33d322cae8f5e36c7cf208', '2073c8a526ef3de3aac5011b31372cb761ecaf3537d89a0c436fbec5ec78f769', 'completed', 188, 12, 0, NULL, 1798704563954, 1798704564018, 1798704564018, NULL, 0, 25, 19, 0, 0, NULL, 0, NULL, NULL, NULL, NULL, NULL, 0, 0, 1, 'cluster.yaml', 0, '', '', 1, 0, 0, NULL, 0, NULL);
INSERT INTO convoke.runs VALUES ('1mb5jb1vz9pghcdy', 'local', 'settle', NULL, NULL, 't', 'd41132cadff8f4245e912f2ab0629c72a02b26f06a33d322cae8f5e36c7cf208', '2073c8a526ef3de3aac5011b31372cb761ecaf3537d89a0c436fbec5ec78f769', 'input_required', 188, 12, 0, NULL, 1798704564097, NULL, 1798704564121, NULL, 0, 24, 19, 24, 0, NULL, 0, NULL, NULL, NULL, NULL, NULL, 0, 0, 1, 'cluster.yaml', 0, '', '', 2, 0, 0, NULL, 0, NULL);
INSERT INTO convoke.runs VALUES ('1mb5jb1z7h422rnv', 'local', 'settle', NULL, NULL, 't', 'd41132cadff8f4245e912f2ab0629c72a02b26f06a33d322cae8f5e36c7cf208', '2073c8a526ef3de3aac5011b31372cb761ecaf3537d89a0c436fbec5ec78f769', 'input_required', 188, 12, 0, NULL, 1798704564200, NULL, 1798704564228, NULL, 0, 26, 19, 26, 0, NULL, 0, NULL, NULL, NULL, NULL, NULL, 0, 0, 1, 'cluster.yaml', 0, '', '', 3, 0, 0, NULL, 0, NULL);
INSERT INTO convoke.tasks VALUES ('1mb5jb1qhsawxnhr', 'main', 2, NULL, 'settle', 'completed', NULL, 1798704564018, 1798704563954, 1, 25, NULL, 0, 0, 0, NULL, 0, 0, 0);
INSERT INTO convoke.tasks VALUES ('1mb5jb1qhsawxnhr', 'main/money', 15, 'money', 'clerk', 'completed', NULL, 1798704564018, 1798704563970, 1, 22, NULL, 188, 12, 0, NULL, 0, 0, 1);
INSERT INTO convoke.tasks VALUES ('1mb5jb1qhsawxnhr', 'main/order', 5, 'order', 'shop.get_order', 'completed', NULL, 1798704563970, 1798704563965, 1, 10, NULL, 0, 0, 0, NULL, 0, 0, 0);
INSERT INTO convoke.tasks VALUES ('1mb5jb1vz9pghcdy', 'main', 2, NULL, 'settle', 'waiting_subagent', 'money', 1798704564111, 1798704564097, 1, NULL, NULL, 0, 0, 0, NULL, 0, 0, 0);
INSERT INTO convoke.tasks VALUES ('1mb5jb1vz9pghcdy', 'main/money', 15, 'money', 'clerk', 'input_required', 'approval to call shop.refund (8d6282e93b5f)', 1798704564119, 1798704564111, 1, NULL, NULL, 188, 12, 0, NULL, 0, 0, 1);
INSERT INTO convoke.tasks VALUES ('1mb5jb1vz9pghcdy', 'main/order', 5, 'order', 'shop.get_order', 'completed', NULL, 1798704564111, 1798704564106, 1, 10, NULL, 0, 0, 0, NULL, 0, 0, 0);
INSERT INTO convoke.tasks VALUES ('1mb5jb1z7h422rnv', 'main', 2, NULL, 'settle', 'waiting_subagent', 'money', 1798704564214, 1798704564201, 1, NULL, NULL, 0, 0, 0, NULL, 0, 0, 0);
INSERT INTO convoke.tasks VALUES ('1mb5jb1z7h422rnv', 'main/money', 15, 'money', 'clerk', 'input_required', 'word on whether shop.pay happened (1310288b1e0b)', 1798704564227, 1798704564214, 1, NULL, NULL, 188, 12, 0, NULL, 0, 0, 1);
INSERT INTO convoke.tasks VALUES ('1mb5jb1z7h422rnv', 'main/order', 5, 'order', 'shop.get_order', 'completed', NULL, 1798704564214, 1798704564210, 1, 10, NULL, 0, 0, 0, NULL, 0, 0, 0);
SELECT pg_catalog.setval('convoke.live_text_id_seq', 1, false);
SELECT pg_catalog.setval('convoke.locks_place_seq', 3, true);
SELECT pg_catalog.setval('convoke.memories_id_seq', 1, false);
SELECT pg_catalog.setval('convoke.signals_id_seq', 1, false);
ALTER TABLE ONLY convoke.artifacts
    ADD CONSTRAINT artifacts_pkey PRIMARY KEY (run, name);
ALTER TABLE ONLY convoke.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (run, hash);
ALTER TABLE ONLY convoke.cache
    ADD CONSTRAINT cache_pkey PRIMARY KEY (key);
ALTER TABLE ONLY convoke.channel_records
    ADD CONSTRAINT channel_records_pkey PRIMARY KEY (cluster, channel, kind, id);
ALTER TABLE ONLY convoke.clusters
    ADD CONSTRAINT clusters_pkey PRIMARY KEY (file, name, place);
ALTER TABLE ONLY convoke.couriers
    ADD CONSTRAINT couriers_pkey PRIMARY KEY (seal, cluster);
ALTER TABLE ONLY convoke.definitions
    ADD CONSTRAINT definitions_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY convoke.duties
    ADD CONSTRAINT duties_pkey PRIMARY KEY (cluster, name);
ALTER TABLE ONLY convoke.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (run, seq);
ALTER TABLE ONLY convoke.heard
    ADD CONSTRAINT heard_pkey PRIMARY KEY (run, signal, task);
ALTER TABLE ONLY convoke.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY convoke.listeners
    ADD CONSTRAINT listeners_pkey PRIMARY KEY (run, task);
ALTER TABLE ONLY convoke.live_text
    ADD CONSTRAINT live_text_pkey PRIMARY KEY (id);
ALTER TABLE ONLY convoke.locks
    ADD CONSTRAINT locks_pkey PRIMARY KEY (place);
ALTER TABLE ONLY convoke.logins
    ADD CONSTRAINT logins_pkey PRIMARY KEY (name, seal);
ALTER TABLE ONLY convoke.memories
    ADD CONSTRAINT memories_pkey PRIMARY KEY (id);
ALTER TABLE ONLY convoke.memory_terms
    ADD CONSTRAINT memory_terms_pkey PRIMARY KEY (rowid);
ALTER TABLE ONLY convoke.message_keys
    ADD CONSTRAINT message_keys_pkey PRIMARY KEY (caller, user_name, key, cluster);
ALTER TABLE ONLY convoke.model_usage
    ADD CONSTRAINT model_usage_pkey PRIMARY KEY (run, agent, model);
ALTER TABLE ONLY convoke.notice_addresses
    ADD CONSTRAINT notice_addresses_pkey PRIMARY KEY (cluster, address);
ALTER TABLE ONLY convoke.notices
    ADD CONSTRAINT notices_pkey PRIMARY KEY (run, seq, address);
ALTER TABLE ONLY convoke.owners
    ADD CONSTRAINT owners_pkey PRIMARY KEY (id);
ALTER TABLE ONLY convoke.past_turns
    ADD CONSTRAINT past_turns_pkey PRIMARY KEY (run, seq);
ALTER TABLE ONLY convoke.run_texts
    ADD CONSTRAINT run_texts_pkey PRIMARY KEY (run);
ALTER TABLE ONLY convoke.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY convoke.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY convoke.signals
    ADD CONSTRAINT signals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY convoke.skill_packages
    ADD CONSTRAINT skill_packages_pkey PRIMARY KEY (definitions, package);
ALTER TABLE ONLY convoke.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (run, id);
ALTER TABLE ONLY convoke.thread_summaries
    ADD CONSTRAINT thread_summaries_pkey PRIMARY KEY (run);
ALTER TABLE ONLY convoke.tokens
    ADD CONSTRAINT tokens_hash_key UNIQUE (hash);
ALTER TABLE ONLY convoke.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (name);
ALTER TABLE ONLY convoke.triggers
    ADD CONSTRAINT triggers_pkey PRIMARY KEY (name, cluster);
ALTER TABLE ONLY convoke.webhooks
    ADD CONSTRAINT webhooks_pkey PRIMARY KEY (run, id);
ALTER TABLE ONLY convoke.workspace_chunks
    ADD CONSTRAINT workspace_chunks_pkey PRIMARY KEY (workspace, hash);
ALTER TABLE ONLY convoke.workspace_entries
    ADD CONSTRAINT workspace_entries_pkey PRIMARY KEY (workspace, path);
CREATE INDEX artifacts_by_given_name ON convoke.artifacts USING btree (run, given_name, task);
CREATE INDEX channel_records_open ON convoke.channel_records USING btree (cluster, channel, kind, "time") WHERE (body IS NOT NULL);
CREATE INDEX events_by_task ON convoke.events USING btree (run, task, seq);
CREATE INDEX inbox_by_task ON convoke.inbox USING btree (run, task);
CREATE INDEX inbox_open ON convoke.inbox USING btree (run, seq) WHERE (status = 'open'::text);
CREATE INDEX listeners_by_name ON convoke.listeners USING btree (caller, name);
CREATE INDEX live_text_by_run ON convoke.live_text USING btree (run, id);
CREATE INDEX locks_by_name ON convoke.locks USING hash (name);
CREATE INDEX locks_by_task ON convoke.locks USING btree (run, task);
CREATE UNIQUE INDEX memories_once ON convoke.memories USING btree (caller, memory, md5(text), cluster);
CREATE INDEX memory_terms_by_stem ON convoke.memory_terms USING gin (stems);
CREATE INDEX message_keys_by_fingerprint ON convoke.message_keys USING btree (fingerprint, "time");
CREATE INDEX message_keys_by_run ON convoke.message_keys USING btree (run);
CREATE INDEX notices_due ON convoke.notices USING btree (cluster, address, due_at);
CREATE INDEX runs_by_caller ON convoke.runs USING btree (caller, id);
CREATE UNIQUE INDEX runs_by_key ON convoke.runs USING btree (caller, key, cluster, user_name) WHERE (key IS NOT NULL);
CREATE INDEX runs_by_owner ON convoke.runs USING btree (owner) WHERE (owner IS NOT NULL);
CREATE INDEX runs_by_thread ON convoke.runs USING btree (caller, user_name, thread, turn);
CREATE INDEX runs_by_workspace ON convoke.runs USING btree (workspace) WHERE (workspace IS NOT NULL);
CREATE INDEX runs_due ON convoke.runs USING btree (due_at) WHERE (due_at IS NOT NULL);
CREATE INDEX runs_unfinished ON convoke.runs USING btree (id) WHERE (ended_at IS NULL);
CREATE INDEX runs_unfinished_by_thread ON convoke.runs USING btree (caller, user_name, thread, turn) WHERE (ended_at IS NULL);
CREATE INDEX runs_wanting ON convoke.runs USING btree (id) WHERE (wants IS NOT NULL);
CREATE UNIQUE INDEX signals_by_key ON convoke.signals USING btree (caller, key, cluster, user_name) WHERE (key IS NOT NULL);
CREATE INDEX signals_by_name ON convoke.signals USING btree (caller, name, id);
CREATE INDEX summaries_by_thread ON convoke.thread_summaries USING btree (caller, user_name, thread, through);
CREATE INDEX webhooks_live ON convoke.webhooks USING btree (run) WHERE (seen IS NOT NULL);
ALTER TABLE ONLY convoke.runs
    ADD CONSTRAINT runs_catalog_fkey FOREIGN KEY (catalog) REFERENCES convoke.definitions(hash);
ALTER TABLE ONLY convoke.runs
    ADD CONSTRAINT runs_definitions_fkey FOREIGN KEY (definitions) REFERENCES convoke.definitions(hash);
