import asyncio
import os
import pkgutil
import sys
from pathlib import Path

import click

from cameleer_llm.agent import Agent, Run, RunError
from cameleer_llm.agent.operating import ask_server_to_resume, existing_run, run_report, run_summary
from cameleer_llm.cli.options import config_option, json_option, limit_option, store_option
from cameleer_llm.cli.output import as_text, fail, print_entry, print_json, print_table
from cameleer_llm.cli.storage import require, rows, transact, with_store
from cameleer_llm.config import load_config
from cameleer_llm.core.messages import Document, Image, Message, Text, ToolCall, ToolResult
from cameleer_llm.store import Store
from cameleer_llm.store.runs import recent

runs = click.Group(help="See the agent runs that are on record, and resume one.")

run_argument = click.argument("run_id", metavar="RUN")


@runs.command("list")
@click.option("--status", type=click.Choice(["running", "waiting", "completed", "failed"]))
@limit_option
@json_option
@with_store
def list_runs(status: str | None, limit: int, as_json: bool, store: Store) -> None:
    """List them, newest first."""
    found = [run_summary(run) for run in rows(store, lambda tx: recent(tx, status, limit))]
    if as_json:
        print_json(found)
    else:
        print_table(found, "id", "status", "caller", "step", "started_at", if_empty="There are no runs.")


@runs.command()
@run_argument
@json_option
@with_store
def show(run_id: str, as_json: bool, store: Store) -> None:
    """Show a run's conversation, its cost, and what it waits for."""
    report = transact(store, lambda tx: run_report(tx, existing_run(tx, run_id)))
    if as_json:
        print_json(report)
        return
    for name in ("id", "status", "caller", "step", "started_at", "error"):
        print_entry(name.removesuffix("_at"), report[name])
    print_entry("rolled back", report["rolled_back"] or None)
    usage, cost = report["usage"], "cost unknown" if report["cost"] is None else f"${report['cost']:.6f}"
    print_entry("usage", f"{usage.input_tokens} tokens in, {usage.output_tokens} out, {cost}")
    click.echo()
    for message in report["messages"]:
        _print_message(message)
    for pending in report["pending"]:
        print_entry("waiting", f"{pending.tool}: {pending.detail}")


def _print_message(message: Message) -> None:
    for part in message.parts:
        match part:
            case Text():
                print_entry(message.role, part.text)
            case ToolCall():
                print_entry("call", f"{part.name} {as_text(part.invalid_arguments or part.arguments)}")
            case ToolResult():
                print_entry("result", part.text_with_status)
            case Image() | Document():
                print_entry(message.role, f"[{part.media_type or part.url}]")


@runs.command()
@run_argument
@click.option(
    "--agent", metavar="MODULE:NAME", help="For a Python agent's run: it, or a function that makes it."
)
@store_option
@config_option
def resume(run_id: str, agent: str | None, store: str | None, config: Path | None) -> None:
    """Go on with a run. A running server takes up a route's; a Python agent's goes on here, with --agent."""
    if agent is None:
        with_store(_ask_server)(run_id=run_id, store=store, config=config)
        return
    if url := store or load_config(config).store_url:
        os.environ["CAMELEER_STORE"] = url  # For an agent that names no store.
    found = _agent_named(agent)
    if store and found.store.name != Store(store).name:
        fail(f"{agent} names a store of its own, which is not the one in --store.")
    run = asyncio.run(_resume_here(found, run_id))
    if run.status == "failed":
        fail(f"The run failed: {run.error}")
    for pending in run.pending:
        print_entry("waiting", f"{pending.tool}: {pending.detail}")
    if run.text:
        click.echo(as_text(run.text))


def _ask_server(run_id: str, store: Store) -> None:
    transact(store, lambda tx: ask_server_to_resume(tx, run_id))
    click.echo("A running server that has the run's route takes it up within a second.")


def _agent_named(name: str) -> Agent:
    sys.path.insert(0, "")  # The working directory, as with `python -m`.
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        fail(f"--agent {name} cannot be loaded: {error}")
    agent = found() if callable(found) else found
    if not isinstance(agent, Agent):
        fail(f"--agent {name} gives a {type(agent).__name__}, not an Agent. Write it as module:name.")
    return agent


async def _resume_here(agent: Agent, run_id: str) -> Run:
    async with agent:
        require(agent.store)
        if (await agent.store.read(existing_run, run_id)).step is not None:
            raise RunError(f"The run '{run_id}' is a route's, so a server resumes it. Leave out --agent.")
        return await agent.resume(run_id)
