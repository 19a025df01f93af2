import shlex
from pathlib import Path

import click

from cameleer_llm.cli.options import PATH
from cameleer_llm.cli.output import as_text, fail
from cameleer_llm.cli.schema import schema_text

TEMPLATE = Path(__file__).with_name("template")


@click.command()
@click.argument("folder", metavar="[DIR]", type=PATH, default=".", help="It is made if need be.")
def init(folder: Path) -> None:
    """Start a project that runs with no key. Files that exist are left as they are."""
    kept = []
    for name, content in project_files().items():
        file = folder / name
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            if not file.exists():
                with file.open("xb") as new:
                    new.write(content)
                click.echo(f"  made  {as_text(str(file))}")
            elif file.read_bytes() != content:
                kept.append(name)
                click.secho(f"  kept  {as_text(str(file))}", fg="yellow")
        except OSError as error:
            fail(f"{error.filename or file} cannot be made: {error.strerror}.")
    if kept:
        click.echo(f"\nThe new files may need lines that your {', '.join(kept)} lack.", nl=False)
        click.echo(" To compare, run this in an empty folder.")
    enter = "" if folder == Path() else f"cd {as_text(shlex.quote(str(folder)))} && "
    click.echo(f"\nStart it with\n\n  {enter}cameleer run\n\nand, in another terminal, try\n")
    click.echo("  curl -d 'What is a camel?' http://127.0.0.1:8080/ask")
    click.echo("  curl -d 'Please refund order EU-4411, 899 euros' http://127.0.0.1:8080/support")
    click.echo("\nA simulator answers until application.properties names a real model.")


def project_files() -> dict[str, bytes]:
    files = {
        file.relative_to(TEMPLATE).as_posix(): file.read_bytes()
        for file in sorted(TEMPLATE.rglob("*"))
        if file.is_file() and file.suffix != ".pyc"  # pip compiles what it installs.
    }
    files[".gitignore"] = files.pop("gitignore")  # Under its real name it would apply to the template.
    return files | {"routes.schema.json": schema_text().encode()}
