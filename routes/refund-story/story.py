"""A provider outage, a fallback, an approval, a kill in mid-refund, and one refund.

Run it with `.venv/bin/python routes/refund-story/story.py`. It needs no key: the models are simulated, and
the payments service is below. The server is a real `cameleer run`, and the kill a real one.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue
from urllib.request import urlopen

from cameleer_llm.testing import Answer, Fault, Simulator

CAMELEER = [sys.executable, "-m", "cameleer_llm"]
os.environ["NO_PROXY"] = "127.0.0.1"

refunds: list[str] = []
messages: Queue[str] = Queue()
money_moved = threading.Event()


class Shop(BaseHTTPRequestHandler):
    """It pays out every refund that it is sent, however often, and is too slow to say so."""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/messages":
            messages.put(body)
            return self.answer(200, "Sent")
        refunds.append(body)
        money_moved.set()
        self.rfile.read()  # Until the caller has gone.
        return None

    def do_GET(self) -> None:
        self.answer(*((200, "Refund r-1 was paid.") if refunds else (404, "None")))

    def answer(self, status: int, text: str) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *details: object) -> None:
        pass


def start_server(properties: dict[str, str]) -> tuple[subprocess.Popen[str], str]:
    options = [f"--property={name}={value}" for name, value in properties.items()]
    command = [*CAMELEER, "run", str(Path(__file__).parent), "--port=0", *options]
    server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert server.stderr
    line = server.stderr.readline()
    listening = re.search(r"Listening on (\S+)", line)
    assert listening, line
    return server, listening[1]


def tell_the_story(main: Simulator, backup: Simulator, shop: ThreadingHTTPServer) -> None:
    main.default = Fault(529, "Overloaded")
    backup.script(
        Answer(tool_calls=[("refund", {"orderId": "EU-9000", "amount": 899})]), "Your 899 is on its way."
    )
    properties = {
        "main-model": main.endpoint("anthropic", "claude-opus-5", retry_delay="50ms"),
        "backup-model": backup.endpoint("gemini", "gemini-3.5-flash"),
        "shop": f"http://127.0.0.1:{shop.server_port}",
        "camel.agent.lease": "1s",
    }
    server, url = start_server(properties)
    try:
        print("A customer writes: order EU-9000 arrived broken.")
        with urlopen(f"{url}/support", b"Order EU-9000 arrived broken.") as reply:
            (call,) = json.load(reply)["pending"]
        print(f"The main provider failed {main.count} times, so the fallback answered.")
        print(f"It wants {call['tool']}({call['arguments']}), which needs approval: HTTP {reply.status}.")

        subprocess.run([*CAMELEER, "calls", "approve", call["id"]], check=True, capture_output=True)
        print("A person approves, and the server goes on with the run.")
        assert money_moved.wait(20)
        server.kill()
        server.communicate()
        print("The money has moved, and the server is killed before it hears so.")

        server, url = start_server(properties)
        print("A new server finds the call's outcome unknown, and asks the payments service.")
        print(f"The customer is told: {messages.get(timeout=20)}")
        print(f"Refunds paid: {len(refunds)}")
    finally:
        server.terminate()
        server.communicate()


if __name__ == "__main__":
    with Simulator() as main, Simulator() as backup, tempfile.TemporaryDirectory() as folder:
        os.environ["CAMELEER_STORE"] = f"sqlite:///{folder}/state.db"
        shop = ThreadingHTTPServer(("127.0.0.1", 0), Shop)
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        tell_the_story(main, backup, shop)
