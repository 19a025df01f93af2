"""Tools by which the soak looks into a node."""

import asyncio
import socket

from cameleer_llm import tool

leaked = []


@tool(tags="probe", read_only=True)
async def tasks() -> int:
    return len(asyncio.all_tasks())


@tool(tags="probe", read_only=True)
async def leak() -> None:
    """For the control run, which shows that the soak would notice."""
    leaked.append((b"x" * 200_000, socket.socket(), asyncio.create_task(asyncio.Event().wait())))
