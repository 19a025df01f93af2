"""The store's format. Version N is the first N migrations: add to the list, and never edit an entry."""

MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE idempotent_keys (
            repository TEXT NOT NULL,
            message_key TEXT NOT NULL,
            claimed_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION,
            PRIMARY KEY (repository, message_key)
        )""",
        "CREATE INDEX idempotent_keys_by_expiry ON idempotent_keys (expires_at) WHERE expires_at IS NOT NULL",
        """CREATE TABLE sagas (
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
        )""",
        "CREATE INDEX sagas_by_due ON sagas (due_at)",
    ],
    [
        """CREATE TABLE runs (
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
        )""",
        "CREATE INDEX runs_by_due ON runs (due_at) WHERE step IS NOT NULL AND due_at IS NOT NULL",
        "CREATE INDEX runs_by_expiry ON runs (expires_at) WHERE expires_at IS NOT NULL",
        """CREATE TABLE run_entries (
            run_id TEXT NOT NULL,
            position INTEGER NOT NULL,
            entry TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (run_id, position)
        )""",
        """CREATE TABLE calls (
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
        )""",
        "CREATE UNIQUE INDEX calls_by_key ON calls (held_key) WHERE held_key IS NOT NULL",
        "CREATE INDEX calls_open ON calls (fingerprint) WHERE ended_at IS NULL",
        "CREATE INDEX calls_by_expiry ON calls (expires_at) WHERE expires_at IS NOT NULL",
        "CREATE TABLE call_askers (identity TEXT NOT NULL, run_id TEXT NOT NULL, call_id TEXT NOT NULL, "
        "PRIMARY KEY (identity, run_id))",
        "CREATE INDEX call_askers_by_call ON call_askers (call_id)",
        "CREATE INDEX call_askers_by_run ON call_askers (run_id)",
        """CREATE TABLE audit (
            id TEXT PRIMARY KEY,
            at DOUBLE PRECISION NOT NULL,
            event TEXT NOT NULL,
            tool TEXT NOT NULL,
            call_id TEXT,
            run_id TEXT,
            actor TEXT NOT NULL,
            arguments TEXT,
            note TEXT
        )""",
        """CREATE TABLE access_keys (
            name TEXT PRIMARY KEY,
            secret_hash TEXT NOT NULL UNIQUE,
            grants TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            revoked_at DOUBLE PRECISION
        )""",
    ],
    [
        """CREATE TABLE allowances (
            name TEXT PRIMARY KEY,
            taken DOUBLE PRECISION NOT NULL,
            ends_at DOUBLE PRECISION NOT NULL
        )""",
        """CREATE TABLE usage (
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
        )""",
    ],
    [
        """CREATE TABLE holdings (
            holder TEXT PRIMARY KEY,
            allowance TEXT NOT NULL,
            ends_at DOUBLE PRECISION NOT NULL,
            taken DOUBLE PRECISION NOT NULL,
            unspent DOUBLE PRECISION NOT NULL,
            returnable DOUBLE PRECISION NOT NULL,
            due_at DOUBLE PRECISION NOT NULL
        )""",
        "CREATE INDEX holdings_by_allowance ON holdings (allowance)",
    ],
]
