import asyncio
import io
import logging
import mimetypes
import os
import stat
import sys
from pathlib import Path

import click

from cameleer_llm import ConfigError, Document, Image, Model, ModelError, Reply
from cameleer_llm.cli.options import config_option
from cameleer_llm.cli.output import fail, without_controls
from cameleer_llm.config import load_config


@click.command()
@click.argument("model", help="provider/model or an endpoint URI. Try simulator/demo.")
@click.argument("prompt", nargs=-1, help="Piped text is added after it.")
@click.option("--system", "-s", help="The system prompt.")
@click.option(
    "--attach",
    "-a",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An image, a PDF or a text file.",
)
@click.option("--usage", "-u", is_flag=True, help="Show tokens and cost on stderr.")
@config_option
def ask(
    model: str,
    prompt: tuple[str, ...],
    system: str | None,
    attach: tuple[Path, ...],
    usage: bool,
    config: Path | None,
) -> None:
    """Make one call, and print the answer as it arrives."""
    settings = load_config(config)
    if model in settings.models and not {"/", ":"} & set(model):
        fail(
            f"'{model}' is a name for the gateway and for batches. Here, write provider/model or an endpoint URI."
        )
    client = Model(model, config=settings)
    written = " ".join(prompt)
    text = "\n\n".join(part for part in (written, _piped_text(written)) if part.strip())
    content = [*([text] if text else ()), *map(_attachment, attach)]
    if not content:
        fail("There is no prompt. Give one as an argument, or pipe it in.")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cameleer_llm").setLevel(logging.INFO)  # A wait for a retry must not look like a hang.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        reply = asyncio.run(_print_answer(client, content, system))
    except BrokenPipeError:
        raise  # Click ends quietly when the reader has gone.
    except (ModelError, OSError) as error:
        fail(str(error))
    if not reply.text:
        fail(f"There is no answer: the reply ended with '{reply.finish}'.")
    if reply.finish != "stop":
        click.secho(f"The answer ended with '{reply.finish}'.", fg="yellow", err=True)
    if usage:
        tokens = f"{reply.usage.input_tokens} tokens in, {reply.usage.output_tokens} out"
        cost = "cost unknown" if reply.cost is None else f"${reply.cost:.6f}"
        click.secho(f"{reply.provider}/{reply.model}: {tokens}, {cost}", dim=True, err=True)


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
    content, media_type = path.read_bytes(), mimetypes.guess_type(path)[0] or ""
    if media_type.startswith("image/") and media_type != "image/svg+xml":
        return Image(content, media_type)
    if media_type != "application/pdf" and not media_type.startswith("text/"):
        try:  # Much that is text has no such type: .sql, .xml, .toml, a Dockerfile.
            content.decode()
            media_type = "text/plain"
        except UnicodeDecodeError:
            if not media_type:
                fail(f"{path} is not an image, a PDF or UTF-8 text.")
    return Document(content, media_type, name=path.name)
