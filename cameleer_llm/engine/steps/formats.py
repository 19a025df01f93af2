"""marshal and unmarshal, and their data formats."""

import base64
import binascii
import csv
import io
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.engine.compiler import Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.steps.common import VariableOptions, with_variables
from cameleer_llm.engine.values import (
    MAX_BODY_BYTES,
    converter,
    crunch,
    from_json,
    to_bytes,
    to_json,
    to_text,
    unescape,
)

UNSUPPORTED = (
    "avro", "bindy", "cbor", "crypto", "custom", "gzipDeflater", "hl7", "jacksonXml", "jaxb",
    "mimeMultipart", "pgp", "protobuf", "tarFile", "univocityCsv", "yaml", "zipDeflater", "zipFile",
)  # fmt: skip


class Format(NamedTuple):
    marshal: Callable[[Any], bytes]
    unmarshal: Callable[[Any], Any]
    content_type: str | None = None


class JsonOptions(Options, frozen=True):
    library: Annotated[Literal["Jackson", "Gson", "Fastjson", "Jsonb"], "They all read alike here."] = (
        "Jackson"
    )
    pretty_print: Annotated[bool, "Indent the JSON."] = False
    unmarshal_type: Annotated[str, "Map or List, to insist on one."] = "Object"
    use_list: Annotated[bool, "The same as unmarshalType: List."] = False
    content_type_header: Annotated[bool, "Marshalling sets Content-Type."] = True


class Base64Options(Options, frozen=True):
    line_length: Annotated[int, "Characters to a line; 0 is one line.", Meta(ge=0)] = 76
    line_separator: Annotated[str, "What ends each line."] = "\r\n"
    url_safe: Annotated[bool, "Write - and _ for + and /, without padding."] = False


class CsvOptions(Options, frozen=True):
    delimiter: Annotated[str, "Between the values."] = ","
    quote: Annotated[str, "Around a value that needs it."] = '"'
    header: Annotated[tuple[str, ...], "The columns' names, if the first row does not hold them."] = ()
    skip_header_record: Annotated[bool, "Drop the first row, or write no header."] = False
    use_maps: Annotated[bool, "Each row is a map by column name, not a list."] = False
    use_ordered_maps: Annotated[bool, "The same."] = False
    ignore_surrounding_spaces: Annotated[bool, "Trim each value."] = False
    trim: Annotated[bool, "The same."] = False
    record_separator: Annotated[str, "What ends each row that is written."] = "\r\n"


def json(options: JsonOptions) -> Format:
    """Maps and lists. Text is marshalled as a JSON string."""
    convert = converter("List" if options.use_list else options.unmarshal_type)

    def unmarshal(body: Any) -> Any:
        return convert(from_json("" if body is None else body))

    def marshal(body: Any) -> bytes:
        return to_json(body, pretty=options.pretty_print)

    return Format(marshal, unmarshal, "application/json" if options.content_type_header else None)


def base64_text(options: Base64Options) -> Format:
    """Unmarshalling takes either alphabet, with or without padding and line breaks."""
    width, separator = options.line_length // 4 * 4, unescape(options.line_separator).encode()

    def marshal(body: Any) -> bytes:
        data = to_bytes(body)
        text = base64.urlsafe_b64encode(data).rstrip(b"=") if options.url_safe else base64.b64encode(data)
        return (
            b"".join(text[at : at + width] + separator for at in range(0, len(text), width))
            if width
            else text
        )

    def unmarshal(body: Any) -> bytes:
        text = b"".join(to_bytes(body).split()).rstrip(b"=")
        try:
            return base64.b64decode(text + b"=" * (-len(text) % 4), altchars=b"-_", validate=True)
        except binascii.Error as error:
            raise RouteError("IOException", f"The body is not base64: {error}.", status=400) from None

    return Format(marshal, unmarshal)


@cache
def _csv_parser() -> ModuleType:
    """A second instance of the module behind `csv`, whose limit of 128 KiB a value is the host program's."""
    spec = find_spec("_csv")
    assert spec and spec.loader
    parser = module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_BODY_BYTES)
    return parser


def csv_rows(options: CsvOptions) -> Format:
    """A list of rows, each a list or a map of texts."""
    delimiter = unescape(options.delimiter)
    if len(delimiter) != 1 or len(options.quote) != 1 or delimiter == options.quote:
        raise ConfigError("'delimiter' and 'quote' are one character each, and differ.")
    dialect: dict[str, Any] = {"delimiter": delimiter, "quotechar": options.quote}
    trims, as_list = options.trim or options.ignore_surrounding_spaces, converter("List")
    parser = _csv_parser()

    def marshal(body: Any) -> bytes:
        rows = body if isinstance(body, list | tuple) else [body]
        columns = options.header or dict.fromkeys(
            key for row in rows if isinstance(row, Mapping) for key in row
        )
        output = io.StringIO()
        writer = csv.writer(output, lineterminator=unescape(options.record_separator), **dialect)
        if options.header and not options.skip_header_record:
            writer.writerow(columns)
        for row in rows:
            values = map(row.get, columns) if isinstance(row, Mapping) else as_list(row) or ()
            writer.writerow(map(to_text, values))
        return output.getvalue().encode()

    def unmarshal(body: Any) -> list[Any]:
        lines = io.StringIO(to_text(body).removeprefix("\ufeff"), newline="")
        reader = parser.reader(lines, strict=True, skipinitialspace=trims, **dialect)
        try:
            rows = [[value.strip() for value in row] if trims else row for row in reader if row]
        except parser.Error as error:
            raise RouteError(
                "IOException", f"Line {reader.line_num} is not CSV: {error}.", status=400
            ) from None
        as_maps = options.use_maps or options.use_ordered_maps
        has_header = options.skip_header_record or (as_maps and not options.header)
        first = rows.pop(0) if rows and has_header else []
        return _as_maps(options.header or first, rows) if as_maps else rows

    return Format(marshal, unmarshal)


def _as_maps(columns: Sequence[str], rows: list[list[str]]) -> list[dict[str, str]]:
    for number, row in enumerate(rows, 1):
        if len(row) != len(columns):
            message = f"CSV record {number} has {len(row)} values, and the header has {len(columns)}."
            raise RouteError("IOException", message, status=400)
    return [dict(zip(columns, row, strict=True)) for row in rows]


FORMATS: dict[str, tuple[type[Options], Callable[[Any], Format]]] = {
    "json": (JsonOptions, json),
    "base64": (Base64Options, base64_text),
    "csv": (CsvOptions, csv_rows),
}


def _format(node: Node, compiler: Compiler) -> Format:
    written = [child for child in node.entries.values() if child.name in (*FORMATS, *UNSUPPORTED)]
    if len(written) != 1:
        raise ConfigError(f"'{node.name}' needs one data format, such as `json: {{}}`.")
    written[0].choose("data format", FORMATS, UNSUPPORTED)
    declared, build = FORMATS[written[0].name]
    return build(compiler.options(written[0], declared))


@step("marshal", VariableOptions, *FORMATS, *UNSUPPORTED)
def marshal_body(node: Node, options: VariableOptions, compiler: Compiler) -> Processor:
    """Turns the body into bytes of a data format."""
    marshal, _, content_type = _format(node, compiler)

    async def run(exchange: Exchange) -> None:
        exchange.body = await crunch(marshal, await exchange.read_body())
        if content_type:
            # It describes these bytes, and so does not outlast them as a header of the route's own would.
            exchange.headers.pop("Content-Type", None)
            exchange.receive([("Content-Type", content_type)])
            exchange.received_body = exchange.body

    return with_variables(run, options, compiler)


@step("unmarshal", VariableOptions, *FORMATS, *UNSUPPORTED)
def unmarshal_body(node: Node, options: VariableOptions, compiler: Compiler) -> Processor:
    """Reads the body in a data format."""
    unmarshal = _format(node, compiler).unmarshal

    async def run(exchange: Exchange) -> None:
        exchange.body = await crunch(unmarshal, await exchange.read_body())

    return with_variables(run, options, compiler)
