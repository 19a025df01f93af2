BEGIN TRANSACTION;
CREATE TABLE access_keys (
            name TEXT PRIMARY KEY,
            secret_hash TEXT NOT NULL UNIQUE,
            grants TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            revoked_at DOUBLE PRECISION
        );
CREATE TABLE allowances (
            name TEXT PRIMARY KEY,
            taken DOUBLE PRECISION NOT NULL,
            ends_at DOUBLE PRECISION NOT NULL
        );
CREATE TABLE audit (
            id TEXT PRIMARY KEY,
            at DOUBLE PRECISION NOT NULL,
            event TEXT NOT NULL,
            tool TEXT NOT NULL,
            call_id TEXT,
            run_id TEXT,
            actor TEXT NOT NULL,
            arguments TEXT,
            note TEXT
        );
INSERT INTO "audit" VALUES('1798906227249085-00000000-81a49d70',1.79890622724908494953e+09,'held','refund','call_3c624dbfd783bcb8589f4fba','ticket-7','','{"order_id":"EU-4411"}',NULL);
CREATE TABLE call_askers (identity TEXT NOT NULL, run_id TEXT NOT NULL, call_id TEXT NOT NULL, PRIMARY KEY (identity, run_id));
INSERT INTO "call_askers" VALUES('call_3c624dbfd783bcb8589f4fba','ticket-7','call_3c624dbfd783bcb8589f4fba');
CREATE TABLE calls (
            id TEXT PRIMARY KEY,
            tool TEXT NOT NULL,
            arguments TEXT NOT NULL,
            digest TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            audience TEXT NOT NULL,
            caller TEXT NOT NULL,
            run_id TEXT,
            held_key TEXT,
            key_ttl DOUBLE PRECISION,
            undoes TEXT,
            retention DOUBLE PRECISION NOT NULL,
            status TEXT NOT NULL,
            output TEXT,
            note TEXT,
            doubted INTEGER NOT NULL,
            owner TEXT,
            due_at DOUBLE PRECISION,
            asked_at DOUBLE PRECISION NOT NULL,
            ended_at DOUBLE PRECISION,
            expires_at DOUBLE PRECISION
        );
INSERT INTO "calls" VALUES('call_3c624dbfd783bcb8589f4fba','refund','{"order_id":"EU-4411"}','0389499eb58b4b3b75b7fde009450992','930fb249c5fb8873cd7418f21a4ef8e8','74ef87f9f2b6ee5d715f94ab1ca8f154','','ticket-7','0f3ff78285df28d2c86cd448b05629d6',NULL,NULL,2592000.0,'awaiting',NULL,NULL,0,NULL,NULL,1.79890622724908494953e+09,NULL,NULL);
CREATE TABLE idempotent_keys (
            repository TEXT NOT NULL,
            message_key TEXT NOT NULL,
            claimed_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION,
            PRIMARY KEY (repository, message_key)
        );
CREATE TABLE run_entries (
            run_id TEXT NOT NULL,
            position INTEGER NOT NULL,
            entry TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (run_id, position)
        );
INSERT INTO "run_entries" VALUES('ticket-7',0,'{"type":"turn","message":{"role":"assistant","parts":[{"type":"toolcall","id":"toolu_b0af483e3","name":"refund","arguments":{"order_id":"EU-4411"}}],"issuer":"anthropic anthropic 127.0.0.1"},"turn_id":"93c0845fcbac64362a2e6e5e","finish":"tool_calls","usage":{"input_tokens":89,"output_tokens":8,"cache_read_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0,"cache_write_1h_tokens":0},"model":"anthropic/sim-model"}',1.79890622724513888361e+09);
CREATE TABLE runs (
            id TEXT PRIMARY KEY,
            step TEXT,
            caller TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            start TEXT NOT NULL,
            status TEXT NOT NULL,
            error TEXT,
            rolled_back INTEGER NOT NULL,
            owes_result INTEGER NOT NULL,
            owner TEXT,
            due_at DOUBLE PRECISION,
            started_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION
        );
INSERT INTO "runs" VALUES('ticket-7',NULL,'','00bcdfcdd958735c6ad3207e1217fdcf','{"messages":[{"role":"user","parts":[{"type":"text","text":"Refund EU-4411"}]}],"private":"run ticket-7","tools":["refund"]}','waiting',NULL,0,0,NULL,NULL,1.79890622709422540667e+09,NULL);
CREATE TABLE sagas (
            id TEXT PRIMARY KEY,
            route TEXT NOT NULL,
            status TEXT NOT NULL,
            steps TEXT NOT NULL,
            held_keys TEXT NOT NULL,
            attempts INTEGER NOT NULL,
            error TEXT,
            owner TEXT,
            due_at DOUBLE PRECISION,
            started_at DOUBLE PRECISION NOT NULL
        );
CREATE TABLE store_format (version INTEGER PRIMARY KEY);
INSERT INTO "store_format" VALUES(1);
INSERT INTO "store_format" VALUES(2);
INSERT INTO "store_format" VALUES(3);
CREATE TABLE usage (
            hour INTEGER NOT NULL,
            key_name TEXT NOT NULL,
            model TEXT NOT NULL,
            calls BIGINT NOT NULL,
            failures BIGINT NOT NULL,
            hits BIGINT NOT NULL,
            input_tokens BIGINT NOT NULL,
            output_tokens BIGINT NOT NULL,
            cache_read_tokens BIGINT NOT NULL,
            cache_write_tokens BIGINT NOT NULL,
            cost DOUBLE PRECISION NOT NULL,
            estimated BIGINT NOT NULL,
            unpriced BIGINT NOT NULL,
            PRIMARY KEY (hour, key_name, model)
        );
CREATE INDEX idempotent_keys_by_expiry ON idempotent_keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX sagas_by_due ON sagas (due_at);
CREATE INDEX runs_by_due ON runs (due_at) WHERE step IS NOT NULL AND due_at IS NOT NULL;
CREATE INDEX runs_by_expiry ON runs (expires_at) WHERE expires_at IS NOT NULL;
CREATE UNIQUE INDEX calls_by_key ON calls (held_key) WHERE held_key IS NOT NULL;
CREATE INDEX calls_open ON calls (fingerprint) WHERE ended_at IS NULL;
CREATE INDEX calls_by_expiry ON calls (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX call_askers_by_call ON call_askers (call_id);
CREATE INDEX call_askers_by_run ON call_askers (run_id);
COMMIT;
