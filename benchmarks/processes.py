"""Starting subjects on their core, and reading what they use. The harness and the mock keep to another."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).parent.parent
PEERS = ROOT / "benchmarks/.peers"
CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, SUBJECT_CORE = CORES[0], CORES[-1]
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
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


class Process:
    """Runs in `folder` until the stack closes."""

    def __init__(
        self, stack: ExitStack, command: list, folder: Path, core: int = SUBJECT_CORE, piped: bool = False
    ) -> None:
        self.log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.child = stack.enter_context(
            subprocess.Popen(
                ["taskset", "--cpu-list", str(core), *map(str, command)],
                cwd=folder,
                env=ENVIRONMENT | {"HOME": str(folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if piped else self.log,
                stderr=self.log,
            )
        )
        stack.callback(self.child.kill)

    def failure(self, what: str) -> RuntimeError:
        self.log.seek(0)
        return RuntimeError(f"{what}\n{self.log.read().decode(errors='replace')[-1500:]}".strip())

    def wait_for(self, port: int, seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while self.child.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            time.sleep(0.005)
        raise self.failure("The server did not start.")

    def cpu_seconds(self) -> float:
        """Of all its threads. This is Linux's clock id for a process, as in clock_getcpuclockid(3)."""
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def megabytes(self) -> float:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024 / 1e6


def start_mock(stack: ExitStack) -> tuple[Process, int]:
    port = free_port()
    mock = Process(stack, [sys.executable, "-m", "benchmarks.mock", port], ROOT, LOAD_CORE)
    mock.wait_for(port)
    return mock, port


def mock_url(stack: ExitStack, behaviour: str) -> str:
    return f"http://127.0.0.1:{start_mock(stack)[1]}/{behaviour}"
