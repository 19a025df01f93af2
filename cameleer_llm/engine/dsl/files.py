"""Finding and reading route files, and the resources that they name."""

from collections.abc import Iterable
from json import detect_encoding
from pathlib import Path

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.dsl.problems import Place, Problem

MAX_FILE_BYTES = 2 * 2**20
MAX_DEPTH = 150
MAX_NODES = 200_000
"""Counted with aliases expanded, and one more for each 100 characters of a text."""


def route_files(paths: Iterable[Path]) -> list[Path]:
    """A folder gives its own *.yaml and *.yml files, and the *.camel.yaml files anywhere below it."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise ConfigError(f"There is no file or folder '{path}'.")
        found = [path]
        if path.is_dir():
            found = [*path.glob("*.yaml"), *path.glob("*.yml"), *path.rglob("*.camel.yaml")]
            found = [
                file for file in found if not any(p.startswith(".") for p in file.relative_to(path).parts)
            ]
        if not found:
            raise ConfigError(f"There are no route files (*.yaml) in '{path}'.")
        files |= {file.resolve(): file for file in sorted(found)}
    return list(files.values())


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        return path.read_text(encoding=detect_encoding(path.read_bytes()))  # By its byte order mark.
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def read_resource(name: str, folder: Path) -> str:
    """A relative path is looked for in the working directory, then beside the route file."""
    path = name.removeprefix("resource:").removeprefix("file://").removeprefix("file:")
    if path.startswith("classpath:"):
        path = path.removeprefix("classpath:").lstrip("/")
    if path.startswith(("http:", "https:", "ref:", "bean:")):
        raise ConfigError(
            f"A '{path.partition(':')[0]}:' resource is not supported. Use file: or classpath:."
        )
    for candidate in (Path(path), folder / path):
        if candidate.is_file():
            return read_text(candidate)
    raise ConfigError(f"There is no file '{path}' in the working directory or in {folder}.")


def read_yaml(file: Path) -> list[Node]:
    """The top-level items of every document in the file."""
    from ruamel.yaml import YAML, events  # A gateway with no routes starts sooner without it.
    from ruamel.yaml.error import YAMLError

    documents = Node([], Place(file, 1))
    open_nodes: list[tuple[Node, str | None]] = [(documents, None)]
    anchors: dict[str | None, Node] = {}
    try:
        for event in YAML(typ="safe", pure=True).parse(read_text(file)):
            place = Place(file, event.start_mark.line + 1)
            if isinstance(event, events.CollectionStartEvent):
                open_nodes.append((Node([], place), event.anchor))
                if len(open_nodes) > MAX_DEPTH:
                    raise Problem(place, f"The YAML is nested over {MAX_DEPTH} deep.")
                continue
            if isinstance(event, events.CollectionEndEvent):
                node, anchor = open_nodes.pop()
                if isinstance(event, events.MappingEndEvent):
                    node.value = _pair_up(node.items)
            elif isinstance(event, events.ScalarEvent):
                value = event.value if event.value or event.style else None
                node, anchor = Node(value, place, quoted=event.style in ("'", '"')), event.anchor
                node.size += len(event.value) // 100
            elif isinstance(event, events.AliasEvent):
                if event.anchor not in anchors:
                    raise Problem(
                        place, f"There is no anchor '{event.anchor}'. Quote text that starts with *."
                    )
                node, anchor = anchors[event.anchor], None
            else:
                continue
            anchors[anchor] = node
            _append(open_nodes[-1][0], node, place)
    except YAMLError as error:
        mark, why = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        hint = (
            "Check the indentation (plain spaces, no tabs), and quote text that holds ': ' or starts with {."
        )
        if file.suffix == ".toml":
            hint = "Name a config file with --config."
        raise Problem(Place(file, mark.line + 1 if mark else 1), f"This is not YAML: {why}. {hint}") from None
    return [item for document in documents.items for item in document.items]


def _append(parent: Node, child: Node, place: Place) -> None:
    assert isinstance(parent.value, list)
    parent.value.append(child)
    parent.size += child.size
    parent.depth = max(parent.depth, child.depth + 1)
    if parent.size > MAX_NODES or parent.depth > MAX_DEPTH:
        raise Problem(place, f"With its aliases expanded, the YAML is over {MAX_NODES:,} nodes or too deep.")


def _pair_up(nodes: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, child in zip(nodes[::2], nodes[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.problem('A key must be text. Quote a value that starts with a placeholder: "{{name}}".')
        if key.value in entries:
            raise key.problem(f"'{key.value}' is given twice.")
        if key.value == "<<":
            for source in child.items if isinstance(child.value, list) else [child]:
                merged = source.entries | merged
        else:
            entries[key.value] = Node(child.value, key.place, key.value, child.quoted)
    return merged | entries
