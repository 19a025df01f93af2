"""The built-in components, each imported by the first route that names its scheme.

`cameleer_llm.engine.endpoints` describes the interface. Other packages add schemes through the
`cameleer_llm.components` entry point group.
"""

MODEL_SCHEMES = ("llm", "openai", "azure-openai", "anthropic", "gemini", "google-vertexai", "aws-bedrock")

BUILT_IN = {
    **{
        scheme: f"cameleer_llm.components.{scheme.replace('-', '_')}:component"
        for scheme in (
            "bean",
            "direct",
            "file",
            "http",
            "json-validator",
            "log",
            "mock",
            "seda",
            "stream",
            "timer",
        )
    },
    "ai-tool": "cameleer_llm.components.agents.route_tool:component",
    "https": "cameleer_llm.components.http:component",
    "platform-http": "cameleer_llm.components.rest:platform_http",
    "rest": "cameleer_llm.components.rest:rest",
    **dict.fromkeys(MODEL_SCHEMES, "cameleer_llm.components.models:component"),
}
