"""Real PostgreSQL and Redis servers for tests, each on a loopback port and in a folder of its own."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

START_SECONDS = 60


def needs_program(name, package, *folders):
    """The program's path. Without it the test is skipped, or fails where CAMELEER_NO_SKIPS is set."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if found is None:
        give_up = pytest.fail if os.environ.get("CAMELEER_NO_SKIPS") else pytest.skip
        give_up(f"{name} is not installed: apt-get install {package}")
    return found


def free_port():
    """Below the range that outgoing connections use, so that it is still free when a server starts again."""
    for port in random.SystemRandom().sample(range(20000, 32000), 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("No port is free")


class Server:
    """`with` starts it, and removes it with its data. In between, `stop` and `start` keep the port and the data."""

    user = None
    crash_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="cameleer-"))
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        if self.process:
            return
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, user=self.user, stdout=output, stderr=output
            )
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise AssertionError(f"{self.command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.02)

    def stop(self):
        """As in a crash: nothing is saved first, and clients are not told."""
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(self.crash_signal)
            self.process.wait(START_SECONDS)
        self.process = None


class Postgres(Server):
    """`url` names the database that `new_database` made last. Settings are such as "fsync=on"."""

    password = "pg-secret-4411"
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    crash_signal = signal.SIGQUIT

    def __init__(self, *settings):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        programs = Path(needs_program("initdb", "postgresql", *debian)).resolve().parent
        super().__init__()
        self.database = "postgres"
        (self.folder / "password").write_text(self.password)
        if self.user:
            shutil.chown(self.folder, self.user)
        # Like most real servers, it sorts text by a language's rules and not by bytes.
        options = "--encoding=UTF8 --locale=C --locale-provider=icu --icu-locale=en-US --no-sync"
        access = "--username=cameleer --pwfile=password --auth=password"
        initdb = [programs / "initdb", *options.split(), *access.split(), "data"]
        subprocess.run(initdb, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)
        local = ("listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=")
        small = ("fsync=off", "shared_buffers=32MB", "dynamic_shared_memory_type=mmap")
        self.command = [programs / "postgres", "-Ddata", *(f"--{each}" for each in local + small + settings)]

    @property
    def url(self):
        return f"postgresql://cameleer:{self.password}@127.0.0.1:{self.port}/{self.database}"

    def connect(self):
        import psycopg

        return psycopg.connect(self.url, autocommit=True, connect_timeout=START_SECONDS)

    def is_ready(self):
        import psycopg

        with suppress(psycopg.OperationalError), self.connect():
            return True
        return False

    def new_database(self):
        self.start()
        name = f"test_{os.urandom(6).hex()}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        self.database = name
        return self.url

    def drop_databases(self):
        self.start()
        self.database = "postgres"
        with self.connect() as connection:
            for (name,) in connection.execute("SELECT datname FROM pg_database WHERE datname LIKE 'test%'"):
                connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Redis(Server):
    """Its arguments, and those of `restart`, are such as "--maxmemory", "10mb"."""

    def __init__(self, *arguments):
        self.program = needs_program("redis-server", "redis-server")
        super().__init__()
        self.arguments = arguments
        self.url = f"redis://127.0.0.1:{self.port}/0"

    @property
    def command(self):
        return [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.arguments]

    def restart(self, *arguments):
        self.stop()
        self.arguments = arguments
        self.start()

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 5) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
        return False
