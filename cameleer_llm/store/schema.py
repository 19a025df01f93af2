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
]
