# Summarises every text file that appears in ./inbox, four at a time, into ./summaries.
# A file moves to inbox/.done only once its summary is written, so a restart carries on where it stopped.
# One that the model cannot do moves to inbox/.failed.
#
#   cameleer run routes/batch
#   cp *.txt inbox/
- route:
    id: summarise-files
    from:
      uri: file:inbox
      parameters:
        includeExt: txt,md
        concurrentConsumers: 4
        initialDelay: 0
        move: .done
        moveFailed: .failed
      steps:
        - to:
            uri: "{{env:LLM_ENDPOINT:llm:chat-completion?provider=simulator&model=demo}}"
            parameters:
              systemMessage: Summarise this document in three sentences.
        - to: file:summaries
        - log: "${file:name}: ${header.CamelOpenAITotalTokens} tokens"
