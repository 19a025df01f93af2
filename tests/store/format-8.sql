BEGIN TRANSACTION;
CREATE TABLE access_keys (
            name TEXT PRIMARY KEY,
            secret_hash TEXT NOT NULL UNIQUE,
            grants TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            revoked_at DOUBLE PRECISION
        );
INSERT INTO "access_keys" VALUES('team','fc7a90f38274c8e3fedaae2b24889b76bf1bb2c1bd046e1512219991686b8c97','{"tools":[],"admin":false,"models":[],"budget":1.0,"period":"total","rpm":null,"tpm":null,"concurrency":null}',1.79891243722464179996e+09,NULL);
CREATE TABLE allowances (
            name TEXT PRIMARY KEY,
            taken DOUBLE PRECISION NOT NULL,
            ends_at DOUBLE PRECISION NOT NULL
        );
INSERT INTO "allowances" VALUES('budget team',0.3,1.0e+18);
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
INSERT INTO "audit" VALUES('1798912437556668-00000000-46217d2f',1.79891243755666875841e+09,'held','refund','call_387c1ffd53c47f7337408422','ticket-7','','{"order_id":"EU-4411"}',NULL);
CREATE TABLE call_askers (identity TEXT NOT NULL, run_id TEXT NOT NULL, call_id TEXT NOT NULL, PRIMARY KEY (identity, run_id));
INSERT INTO "call_askers" VALUES('call_387c1ffd53c47f7337408422','ticket-7','call_387c1ffd53c47f7337408422');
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
INSERT INTO "calls" VALUES('call_387c1ffd53c47f7337408422','refund','{"order_id":"EU-4411"}','0389499eb58b4b3b75b7fde009450992','930fb249c5fb8873cd7418f21a4ef8e8','74ef87f9f2b6ee5d715f94ab1ca8f154','','ticket-7','0f3ff78285df28d2c86cd448b05629d6',NULL,NULL,2592000.0,'awaiting',NULL,NULL,0,NULL,NULL,1.79891243755666875841e+09,NULL,NULL);
CREATE TABLE holdings (
            holder TEXT PRIMARY KEY,
            allowance TEXT NOT NULL,
            ends_at DOUBLE PRECISION NOT NULL,
            taken DOUBLE PRECISION NOT NULL,
            unspent DOUBLE PRECISION NOT NULL,
            returnable DOUBLE PRECISION NOT NULL,
            due_at DOUBLE PRECISION NOT NULL
        );
CREATE TABLE idempotent_keys (
            repository TEXT NOT NULL,
            message_key TEXT NOT NULL,
            claimed_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION, is_leased INTEGER NOT NULL DEFAULT 0,
            PRIMARY KEY (repository, message_key)
        );
CREATE TABLE key_days (
            key_name TEXT NOT NULL,
            day INTEGER NOT NULL,
            answers BIGINT NOT NULL,
            cost DOUBLE PRECISION NOT NULL,
            saved DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (key_name, day)
        );
INSERT INTO "key_days" VALUES('team',20820,2,0.3,0.3);
CREATE TABLE last_faults (model TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, message TEXT NOT NULL);
CREATE TABLE run_entries (
            run_id TEXT NOT NULL,
            position INTEGER NOT NULL,
            entry TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (run_id, position)
        );
INSERT INTO "run_entries" VALUES('ticket-7',0,'{"type":"turn","message":{"role":"assistant","parts":[{"type":"toolcall","id":"toolu_9a247a8fc","name":"refund","arguments":{"order_id":"EU-4411"}}],"issuer":"anthropic anthropic 127.0.0.1"},"turn_id":"1e7b2707c5dcb4d8da6c29c1","finish":"tool_calls","usage":{"input_tokens":89,"output_tokens":8,"cache_read_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0,"cache_write_1h_tokens":0},"model":"anthropic/sim-model","at":1798912437.472724,"seconds":0.00592037600108597}',1.79891243755666875841e+09);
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
INSERT INTO "runs" VALUES('ticket-7',NULL,'','00bcdfcdd958735c6ad3207e1217fdcf','{"messages":[{"role":"user","parts":[{"type":"text","text":"Refund EU-4411"}]}],"private":"run ticket-7","tools":["refund"]}','waiting',NULL,0,0,NULL,NULL,1.7989124374652180672e+09,NULL);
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
CREATE TABLE sources (
            id TEXT PRIMARY KEY,
            server TEXT NOT NULL,
            owner TEXT NOT NULL,
            due_at DOUBLE PRECISION NOT NULL,
            seen_at DOUBLE PRECISION NOT NULL,
            rounds BIGINT NOT NULL,
            next_at DOUBLE PRECISION
        );
CREATE TABLE store_format (version INTEGER PRIMARY KEY);
INSERT INTO "store_format" VALUES(1);
INSERT INTO "store_format" VALUES(2);
INSERT INTO "store_format" VALUES(3);
INSERT INTO "store_format" VALUES(4);
INSERT INTO "store_format" VALUES(5);
INSERT INTO "store_format" VALUES(6);
INSERT INTO "store_format" VALUES(7);
INSERT INTO "store_format" VALUES(8);
CREATE TABLE traffic (
            seconds INTEGER NOT NULL,
            start BIGINT NOT NULL,
            model TEXT NOT NULL,
            calls BIGINT NOT NULL DEFAULT 0, failures BIGINT NOT NULL DEFAULT 0, hits BIGINT NOT NULL DEFAULT 0,
            input_tokens BIGINT NOT NULL DEFAULT 0, output_tokens BIGINT NOT NULL DEFAULT 0,
            cache_read_tokens BIGINT NOT NULL DEFAULT 0, cache_write_tokens BIGINT NOT NULL DEFAULT 0,
            estimated BIGINT NOT NULL DEFAULT 0, unpriced BIGINT NOT NULL DEFAULT 0,
            coalesced BIGINT NOT NULL DEFAULT 0,
            cost DOUBLE PRECISION NOT NULL DEFAULT 0, saved_by_cache DOUBLE PRECISION NOT NULL DEFAULT 0,
            saved_by_coalescing DOUBLE PRECISION NOT NULL DEFAULT 0,
            saved_by_prompt_cache DOUBLE PRECISION NOT NULL DEFAULT 0,
            prompt_cache_premium DOUBLE PRECISION NOT NULL DEFAULT 0,
            rate_limit BIGINT NOT NULL DEFAULT 0, quota BIGINT NOT NULL DEFAULT 0,
            authentication BIGINT NOT NULL DEFAULT 0, provider BIGINT NOT NULL DEFAULT 0,
            timeout BIGINT NOT NULL DEFAULT 0, connection BIGINT NOT NULL DEFAULT 0,
            bad_reply BIGINT NOT NULL DEFAULT 0, bad_request BIGINT NOT NULL DEFAULT 0,
            hung_up BIGINT NOT NULL DEFAULT 0, refused BIGINT NOT NULL DEFAULT 0,
            unanswered BIGINT NOT NULL DEFAULT 0,
            within_2 BIGINT NOT NULL DEFAULT 0, within_5 BIGINT NOT NULL DEFAULT 0,
            within_10 BIGINT NOT NULL DEFAULT 0, within_25 BIGINT NOT NULL DEFAULT 0,
            within_50 BIGINT NOT NULL DEFAULT 0, within_100 BIGINT NOT NULL DEFAULT 0,
            within_150 BIGINT NOT NULL DEFAULT 0, within_250 BIGINT NOT NULL DEFAULT 0,
            within_400 BIGINT NOT NULL DEFAULT 0, within_650 BIGINT NOT NULL DEFAULT 0,
            within_1000 BIGINT NOT NULL DEFAULT 0, within_1500 BIGINT NOT NULL DEFAULT 0,
            within_2500 BIGINT NOT NULL DEFAULT 0, within_4000 BIGINT NOT NULL DEFAULT 0,
            within_6500 BIGINT NOT NULL DEFAULT 0, within_10000 BIGINT NOT NULL DEFAULT 0,
            within_15000 BIGINT NOT NULL DEFAULT 0, within_25000 BIGINT NOT NULL DEFAULT 0,
            within_40000 BIGINT NOT NULL DEFAULT 0, within_65000 BIGINT NOT NULL DEFAULT 0,
            within_120000 BIGINT NOT NULL DEFAULT 0, within_300000 BIGINT NOT NULL DEFAULT 0,
            slower BIGINT NOT NULL DEFAULT 0,
            PRIMARY KEY (seconds, start, model)
        );
INSERT INTO "traffic" VALUES(10,1798912430,'custom/priced',1,0,1,10,300,0,0,0,0,0,0.3,0.3,0.0,0.0,0.0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO "traffic" VALUES(60,1798912380,'custom/priced',1,0,1,10,300,0,0,0,0,0,0.3,0.3,0.0,0.0,0.0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO "traffic" VALUES(3600,1798909200,'custom/priced',1,0,1,10,300,0,0,0,0,0,0.3,0.3,0.0,0.0,0.0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO "traffic" VALUES(86400,1798848000,'custom/priced',1,0,1,10,300,0,0,0,0,0,0.3,0.3,0.0,0.0,0.0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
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
            unpriced BIGINT NOT NULL, coalesced BIGINT NOT NULL DEFAULT 0, saved_by_cache DOUBLE PRECISION NOT NULL DEFAULT 0, saved_by_coalescing DOUBLE PRECISION NOT NULL DEFAULT 0, saved_by_prompt_cache DOUBLE PRECISION NOT NULL DEFAULT 0, prompt_cache_premium DOUBLE PRECISION NOT NULL DEFAULT 0,
            PRIMARY KEY (hour, key_name, model)
        );
INSERT INTO "usage" VALUES(499697,'team','custom/priced',1,0,1,10,300,0,0,0.3,0,0,0,0.3,0.0,0.0,0.0);
CREATE TABLE usage_writers (id TEXT PRIMARY KEY, batch BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL);
INSERT INTO "usage_writers" VALUES('42c3b2cac8b09c83',1,1.7989124374489955902e+09);
CREATE INDEX idempotent_keys_by_expiry ON idempotent_keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX sagas_by_due ON sagas (due_at);
CREATE INDEX runs_by_due ON runs (due_at) WHERE step IS NOT NULL AND due_at IS NOT NULL;
CREATE INDEX runs_by_expiry ON runs (expires_at) WHERE expires_at IS NOT NULL;
CREATE UNIQUE INDEX calls_by_key ON calls (held_key) WHERE held_key IS NOT NULL;
CREATE INDEX calls_open ON calls (fingerprint) WHERE ended_at IS NULL;
CREATE INDEX calls_by_expiry ON calls (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX call_askers_by_call ON call_askers (call_id);
CREATE INDEX call_askers_by_run ON call_askers (run_id);
CREATE INDEX holdings_by_allowance ON holdings (allowance);
CREATE INDEX runs_by_start ON runs (started_at, id);
CREATE INDEX runs_by_status ON runs (status, started_at, id);
CREATE INDEX calls_waiting ON calls (asked_at, id) WHERE ended_at IS NULL;
CREATE INDEX audit_by_call ON audit (call_id) WHERE call_id IS NOT NULL;
COMMIT;
