# Streams an answer from the first of three providers that works. If none does, it says so politely.
#
#   export ANTHROPIC_API_KEY=... OPENAI_API_KEY=... GEMINI_API_KEY=...
#   cameleer run routes/fallback
#   curl -N -d 'What is a camel?' http://127.0.0.1:8080/answer
- rest:
    post:
      - path: /answer
        to: direct:answer

- onException:
    exception: [ModelError]
    handled: true
    steps:
      - log: {message: "${exception.message}", loggingLevel: ERROR}
      - setHeader: {name: CamelHttpResponseCode, constant: 503}
      - setBody: {constant: No model can answer just now. Please try again soon.}

- route:
    id: answer
    from:
      uri: direct:answer
      steps:
        - to:
            uri: "{{first:anthropic:messages?model=claude-opus-5}}"
            parameters:
              fallbackModels:
                - "{{second:openai/gpt-5.6}}"
                - "{{third:gemini/gemini-3.5-flash}}"
              maxRetries: 1
              readTimeout: 60s
              streaming: true
