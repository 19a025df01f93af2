import asyncio
import io
import logging
import mimetypes
import os
import stat
import sys
from pathlib import Path
from typing import Annotated

import typer

from cameleer_llm import ConfigError, Document, Image, Model, ModelError, Reply
from cameleer_llm.cli.common import ConfigFile, fail
from cameleer_llm.cli.output import without_controls
from cameleer_llm.config import load_config


def ask(
    model: Annotated[str, typer.Argument(help="provider/model or an endpoint URI. Try simulator/demo.")],
    prompt: Annotated[list[str] | None, typer.Argument(help="Piped text is added after it.")] = None,
    system: Annotated[str | None, typer.Option("--system", "-s", help="The system prompt.")] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option("--attach", "-a", exists=True, dir_okay=False, help="An image, a PDF or a text file."),
    ] = None,
    usage: Annotated[bool, typer.Option("--usage", "-u", help="Show tokens and cost on stderr.")] = False,
    config: ConfigFile = None,
) -> None:
    """Make one call, and print the answer as it arrives."""
    settings = load_config(config)
    if model in settings.models and not {"/", ":"} & set(model):
        fail(
            f"'{model}' is a name for the gateway and for batches. Here, write provider/model or an endpoint URI."
        )
    client = Model(model, config=settings)
    written = " ".join(prompt or ())
    text = "\n\n".join(part for part in (written, _piped_text(written)) if part.strip())
    content = [*([text] if text else ()), *map(_attachment, attach or ())]
    if not content:
        fail("There is no prompt. Give one as an argument, or pipe it in.")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cameleer_llm").setLevel(logging.INFO)  # A wait for a retry must not look like a hang.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        reply = asyncio.run(_print_answer(client, content, system))
    except BrokenPipeError:
        raise  # Typer ends quietly when the reader has gone.
    except (ModelError, OSError) as error:
        fail(str(error))
    if not reply.text:
        fail(f"There is no answer: the reply ended with '{reply.finish}'.")
    if reply.finish != "stop":
        typer.secho(f"The answer ended with '{reply.finish}'.", fg="yellow", err=True)
    if usage:
        tokens = f"{reply.usage.input_tokens} tokens in, {reply.usage.output_tokens} out"
        cost = "cost unknown" if reply.cost is None else f"${reply.cost:.6f}"
        typer.secho(f"{reply.provider}/{reply.model}: {tokens}, {cost}", dim=True, err=True)


async def _print_answer(model: Model, content: list[str | Image | Document], system: str | None) -> Reply:
    async with model, model.stream(content, system=system) as stream:
        text, shown = "\n", without_controls if sys.stdout.isatty() else str
        try:
            async for text in stream.text():
                print(shown(text), end="", flush=True)
        finally:
            print(end="" if text.endswith("\n") else "\n")
    return stream.reply


def _piped_text(prompt: str) -> str:
    # Beside a prompt, only a pipe or a file is read: a terminal or a socket might never end.
    mode = os.fstat(0).st_mode
    if sys.stdin.isatty() or (prompt and not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode))):
        return ""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise ConfigError("The piped text is not UTF-8. For an image or a PDF, use --attach.") from None


def _attachment(path: Path) -> Image | Document:
    media_type = mimetypes.guess_type(path)[0] or "text/plain"
    if media_type.startswith("image/"):
        return Image(path.read_bytes(), media_type)
    return Document(path.read_bytes(), media_type, name=path.name)
