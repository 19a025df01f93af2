# yaml-language-server: $schema=../routes.schema.json
- rest:
    post:
      - path: /ask
        to: direct:ask
      - path: /support
        to: direct:support

# One model call: the request's body is the prompt.
- route:
    id: ask
    from:
      uri: direct:ask
      steps:
        - to: "{{llm.endpoint}}"

# An agent, with the tools in tools.py. A run that waits for approval answers 202, and goes on once it is decided.
- route:
    id: support
    from:
      uri: direct:support
      steps:
        - agent:
            model: "{{llm.endpoint}}"
            system: You are a shop's support agent. Refund an order when its customer asks.
            tags: shop
            onComplete: log:finished
