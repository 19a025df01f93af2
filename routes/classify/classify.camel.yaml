# Sorts support tickets. The same text always gets the same label, so repeats come from the cache,
# and identical tickets that arrive together share one call.
#
#   export GROQ_API_KEY=...
#   cameleer run routes/classify
#   curl -i -d 'I was charged twice' http://127.0.0.1:8080/classify
- rest:
    post:
      - path: /classify
        to: direct:classify

- route:
    id: classify
    from:
      uri: direct:classify
      steps:
        - to:
            uri: "{{env:LLM_ENDPOINT:llm:chat-completion?provider=groq&model=llama-3.3-70b-versatile}}"
            parameters:
              systemMessage: Classify this support ticket.
              jsonSchema: resource:file:label.schema.json
              responseCache: exact
              responseCacheTtl: 1h
              coalesce: true
        - setHeader:
            name: X-Answered-From
            simple: ${header.CamelAiSource}
