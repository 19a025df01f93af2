"""The process that the crash campaign kills: crash_worker.py MODEL BACK_END STORE LEASE.

It imports once, then forks a child for each line of input, so that a kill costs no start-up time.
"""

import asyncio
import os
import sys
import urllib.request

from cameleer_llm import Agent, Model, ToolContext, tool

MODEL, BACK_END, STORE, LEASE = sys.argv[1:]


def say(*words):
    """In one write, so that a kill cannot leave half a line."""
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def post(path):
    with urllib.request.urlopen(urllib.request.Request(BACK_END + path, method="POST"), timeout=10) as reply:
        return reply.read().decode()


async def work(run_id, mode):
    def pay(order: str, call: ToolContext) -> str:
        return post(f"/pay?order={order}" + (f"&key={call.idempotency_key}" if mode == "idempotent" else ""))

    paying = tool(pay, idempotent=mode == "idempotent", key="order" if mode == "keyed" else ())
    async with Agent(MODEL, tools=[paying], store=STORE, lease=LEASE) as agent:
        say("began", os.getpid())
        run = await agent.run(f"Pay for {run_id}", run_id=run_id)
    unknown = [each.arguments["order"] for each in run.pending if each.reason == "unknown"]
    say("result", run.status, *unknown)


if __name__ == "__main__":
    tool(post).bind({"path": ""}), Model(MODEL)  # Their imports happen now, once.
    say("ready")
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            asyncio.run(work(*line.split()))
            os._exit(0)
        # Not reaped yet, so that its id cannot pass to another process before the kill is sent.
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        say("ended")
        sys.stdin.readline()
        os.waitpid(child, 0)
