"""The `rest` block, rewritten as the routes from `rest:` endpoints that it is short for."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import structs

from cameleer_llm.core.options import Options
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.dsl.problems import Place, Problems

VERBS = ("get", "post", "put", "patch", "delete", "head")
BindingMode = Literal["off", "json", "auto"]
# These only describe an API, for a document that is not generated here.
DESCRIPTIVE = ("tag", "apiDocs", "deprecated", "responseMessage", "outType")


class RestOptions(Options, frozen=True):
    path: Annotated[str, "Joined to the path around it. {name} becomes a header."] = ""
    consumes: Annotated[str | None, "The media types that a request may have."] = None
    produces: Annotated[str | None, "The reply's Content-Type, unless the route sets one."] = None
    binding_mode: Annotated[BindingMode | None, "json parses the request and writes the reply as JSON."] = (
        None
    )
    reply_headers: Annotated[str | None, "Patterns for more headers to put in the reply."] = None
    client_request_validation: Annotated[bool | None, "Enforce required parameters."] = None
    public: Annotated[bool | None, "It needs no key, even once the server has keys."] = None


class RestConfiguration(Options, frozen=True):
    component: Annotated[Literal["platform-http"], "There is one server."] = "platform-http"
    context_path: Annotated[str, "Goes before every rest path."] = ""
    binding_mode: Annotated[BindingMode | None, "The default for every rest block."] = None
    client_request_validation: Annotated[bool | None, "Likewise."] = None
    host: Annotated[str | None, "Stands for camel.server.host."] = None
    port: Annotated[int | None, "Stands for camel.server.port."] = None


class Parameter(Options, frozen=True):
    name: Annotated[str, "The header that it becomes."]
    type: Annotated[Literal["query", "header", "path", "body"], "Where it comes from."] = "path"
    required: Annotated[bool, "Checked if clientRequestValidation is on."] = True
    default_value: Annotated[str | None, "Used when it is missing."] = None
    data_type: Annotated[str, "Describes it; not checked."] = "string"


def routes_of(rest: Node, configuration: RestConfiguration, problems: Problems) -> Iterator[Node]:
    outer = rest.options(RestOptions, problems, [*VERBS, *DESCRIPTIVE])
    for verb in VERBS:
        for operation in rest[verb].items:
            operation.name = verb
            with problems.at(operation.place):
                own = operation.options(RestOptions, problems, ["to", "param", "routeId", *DESCRIPTIVE])
                settings: dict[str, Any] = {}
                for layer in (configuration, outer, own):
                    given = structs.asdict(layer).items()
                    settings |= {
                        k: str(v) for k, v in given if v is not None and k in RestOptions.__struct_fields__
                    }
                pieces = (piece.strip("/") for piece in (configuration.context_path, outer.path, own.path))
                settings |= {"method": verb, "path": "/" + "/".join(filter(None, pieces))}
                for parameter in (each.options(Parameter, problems) for each in operation["param"].items):
                    if parameter.default_value is not None:
                        settings[f"default.{parameter.name}"] = parameter.default_value
                    elif parameter.required:
                        settings.setdefault("required", []).append(
                            "body" if parameter.type == "body" else parameter.name
                        )
                source = {"uri": "rest", "parameters": settings, "steps": [{"to": operation.require("to")}]}
                route = {"from": source, "id": operation["routeId"].value or operation["id"].value}
                yield _node(route, operation.place, "route")


def _node(value: Any, place: Place, name: str = "") -> Node:
    if isinstance(value, dict):
        value = {key: _node(child, place, key) for key, child in value.items()}
    elif isinstance(value, list):
        value = [_node(item, place) for item in value]
    return value if isinstance(value, Node) else Node(value, place, name)
