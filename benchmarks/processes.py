"""Starting subjects on their core, and reading what they use. The harness and the mock keep to another."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).parent.parent
PEERS = ROOT / "benchmarks/.peers"
CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, SUBJECT_CORE = CORES[0], CORES[-1]
START_SECONDS = 120
ISOLATED = "BENCHMARKS_ISOLATED"
"""The variable that is set once the harness is in its network namespace."""
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "FERRO_MODEL_CATALOG_TIMEOUT": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1",
    "RUST_LOG": "error",
}
# Subjects get none of the caller's keys, proxies or settings.
ENVIRONMENT = OFFLINE | {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "LANG": "C.UTF-8"}


def scratch(stack: ExitStack) -> Path:
    """Beside the benchmarks, since /tmp may be in memory, where a sync costs nothing."""
    return Path(stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT / "benchmarks", prefix=".store")))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def cpu_seconds(pid: int) -> float:
    """Of all its threads. This is Linux's clock id for a process, as in clock_getcpuclockid(3)."""
    return time.clock_gettime(~pid << 3 | 2)


class Process:
    """Runs in `folder` until the stack closes. What it uses includes its children's share."""

    def __init__(
        self,
        stack: ExitStack,
        command: list,
        folder: Path,
        core: int = SUBJECT_CORE,
        piped: bool = False,
        variables: dict | None = None,
    ) -> None:
        self.log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.child = stack.enter_context(
            subprocess.Popen(
                ["taskset", "--cpu-list", str(core), *map(str, command)],
                cwd=folder,
                env=ENVIRONMENT | {"HOME": str(folder)} | (variables or {}),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if piped else self.log,
                stderr=self.log,
            )
        )
        stack.callback(self.kill)

    def family(self) -> list[int]:
        """Its id, and those of all that it has started."""
        pids = [self.child.pid]
        for pid in pids:
            for listing in Path(f"/proc/{pid}/task").glob("*/children"):
                with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
                    pids += map(int, listing.read_text().split())
        return pids

    def kill(self) -> None:
        for pid in self.family() if self.child.poll() is None else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def failure(self, what: str) -> RuntimeError:
        self.log.seek(0)
        return RuntimeError(f"{what}\n{self.log.read().decode(errors='replace')[-1500:]}".strip())

    def wait_until(self, ready: Callable[[], object]) -> object:
        """Gives the first true value of `ready`."""
        deadline = time.monotonic() + START_SECONDS
        while self.child.poll() is None and time.monotonic() < deadline:
            if value := ready():
                return value
            time.sleep(0.005)
        raise self.failure("The server did not start.")

    def wait_for(self, port: int) -> None:
        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(is_listening)

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self.family()))

    def megabytes(self) -> float:
        """The most that has been resident. What is left once a load has gone can be less."""
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self.family())
        return sum(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) * 1024 / 1e6


def start_mock(stack: ExitStack) -> tuple[Process, int]:
    port = free_port()
    mock = Process(stack, [sys.executable, "-m", "benchmarks.mock", port], ROOT, LOAD_CORE)
    mock.wait_for(port)
    return mock, port


def mock_url(stack: ExitStack, behaviour: str) -> str:
    return f"http://127.0.0.1:{start_mock(stack)[1]}/{behaviour}"
