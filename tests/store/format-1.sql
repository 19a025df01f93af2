-- A store as format 1 wrote it. Every later release must open it, so never edit this.
BEGIN TRANSACTION;
CREATE TABLE idempotent_keys (
            repository TEXT NOT NULL,
            message_key TEXT NOT NULL,
            claimed_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION,
            PRIMARY KEY (repository, message_key)
        );
INSERT INTO "idempotent_keys" VALUES('orders#1','request-1',970.0,NULL);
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
INSERT INTO "sagas" VALUES('s','orders','running','[{"number":0,"compensation":"direct:undo","completion":null,"options":{"id":7}}]','[["orders#1","request-1"]]',0,NULL,'gone',1000.0,970.0);
CREATE TABLE store_format (version INTEGER PRIMARY KEY);
INSERT INTO "store_format" VALUES(1);
CREATE INDEX idempotent_keys_by_expiry ON idempotent_keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX sagas_by_due ON sagas (due_at);
COMMIT;
