"""The `agent` step: a model endpoint with tools, written out."""

from typing import Annotated

from cameleer_llm.core.options import Options
from cameleer_llm.core.uri import parse_uri
from cameleer_llm.engine.compiler import Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.endpoints import Target
from cameleer_llm.engine.exchange import Processor


class AgentStepOptions(Options, frozen=True):
    model: Annotated[str, "`provider/model`, or a model endpoint's URI."]
    id: Annotated[
        str | None, "Names it in the store, so that its waiting runs survive any edit of the route."
    ] = None
    tags: Annotated[tuple[str, ...], "The tools that it may use."] = ()
    system: Annotated[str | None, "The system prompt, as text or `resource:`."] = None
    max_turns: Annotated[str | None, "Most model turns; by default 50."] = None
    run_id: Annotated[str | None, "Simple text that names the run."] = None
    output_schema: Annotated[str | None, "A JSON Schema for the answer, as text or `resource:`."] = None
    on_complete: Annotated[str | None, "An endpoint for the result of a run that had to wait."] = None


@step("agent", AgentStepOptions, "parameters")
def agent(node: Node, options: AgentStepOptions, compiler: Compiler) -> Processor:
    """Runs a model with tools until it answers. `parameters` takes any other option of a model endpoint."""
    from cameleer_llm.providers.target import as_uri

    uri = parse_uri(as_uri(options.model))
    spelled_out = {
        "agent": "true",
        "agentId": options.id,
        "tags": ",".join(options.tags),
        "systemMessage": options.system,
        "maxTurns": options.max_turns,
        "runId": options.run_id,
        "jsonSchema": options.output_schema,
        "onComplete": options.on_complete,
    }
    written = (
        uri.options
        | compiler.parameters(node)
        | {name: value for name, value in spelled_out.items() if value}
    )
    target = Target(uri._replace(options=written), node.place.file.parent, route=compiler.route_name)
    return compiler.producer_for(target, node.place)
