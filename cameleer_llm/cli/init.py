import shlex
from pathlib import Path
from typing import Annotated

import typer

from cameleer_llm.cli.common import fail
from cameleer_llm.cli.output import as_text
from cameleer_llm.cli.schema import schema_text

TEMPLATE = Path(__file__).with_name("template")


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="It is made if need be.")] = Path(),
) -> None:
    """Start a project that runs with no key. Files that exist are left as they are."""
    kept = []
    for name, content in project_files().items():
        file = folder / name
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            if not file.exists():
                with file.open("xb") as new:
                    new.write(content)
                typer.echo(f"  made  {as_text(str(file))}")
            elif file.read_bytes() != content:
                kept.append(name)
                typer.secho(f"  kept  {as_text(str(file))}", fg="yellow")
        except OSError as error:
            fail(f"{error.filename or file} cannot be made: {error.strerror}.")
    if kept:
        typer.echo(f"\nThe new files may need lines that your {', '.join(kept)} lack.", nl=False)
        typer.echo(" To compare, run this in an empty folder.")
    enter = "" if folder == Path() else f"cd {as_text(shlex.quote(str(folder)))} && "
    typer.echo(f"\nStart it with\n\n  {enter}cameleer run\n\nand, in another terminal, try\n")
    typer.echo("  curl -d 'What is a camel?' http://127.0.0.1:8080/ask")
    typer.echo("  curl -d 'Please refund order EU-4411, 899 euros' http://127.0.0.1:8080/support")
    typer.echo("\nA simulator answers until application.properties names a real model.")


def project_files() -> dict[str, bytes]:
    files = {
        file.relative_to(TEMPLATE).as_posix(): file.read_bytes()
        for file in sorted(TEMPLATE.rglob("*"))
        if file.is_file() and file.suffix != ".pyc"  # pip compiles what it installs.
    }
    files[".gitignore"] = files.pop("gitignore")  # Under its real name it would apply to the template.
    return files | {"routes.schema.json": schema_text().encode()}
