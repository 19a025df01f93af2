"""What outlives a process, and is shared between processes: idempotent keys, sagas and sources' leases."""
