"""A run that was stored by a release must finish under every later one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cameleer_llm import Agent, tool

STORED = Path(__file__).parents[1] / "store"


def refunding(paid):
    @tool(key="order_id", approval=True)
    def refund(order_id: str) -> str:
        paid.append(order_id)
        return "Refunded."

    return refund


@pytest.mark.parametrize("version", [3, 8])
async def test_a_waiting_run_finishes(sim, tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((STORED / f"format-{version}.sql").read_text())
    sim.default, paid = "Done", []
    store = f"sqlite:///{tmp_path}/state.db"
    async with Agent(sim.endpoint("anthropic"), tools=[refunding(paid)], store=store) as agent:
        [call] = (await agent.resume("ticket-7")).pending
        await agent.approve(call.id, by="operator")
        run = await agent.resume("ticket-7")
    assert (run.status, run.text, paid, sim.count) == ("completed", "Done", ["EU-4411"], 1)
