# POST a question to /ask, and get a model's answer.
#
# It uses the built-in simulator until LLM_ENDPOINT names a real model, such as
#   llm:chat-completion?provider=groq&model=llama-3.3-70b-versatile
- rest:
    post:
      - path: /ask
        to: direct:ask

- route:
    id: ask
    from:
      uri: direct:ask
      steps:
        - to: "{{env:LLM_ENDPOINT:llm:chat-completion?provider=simulator&model=demo}}"
        - log: "${header.CamelAiProvider}/${header.CamelOpenAIResponseModel} answered, using ${header.CamelOpenAITotalTokens} tokens"
