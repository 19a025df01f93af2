# One tool for an agent: book a flight and a hotel, both or neither, and once for each requestId.
#
#   cameleer run routes/saga-tool
#   curl -d '{"requestId": "trip-0001", "city": "Lisbon", "nights": 3}' http://127.0.0.1:8080/tools/book-trip
#
# Send it again and nothing is booked twice, also after a restart. Ask for Atlantis, whose hotel is
# full, and the flight is cancelled.

- rest:
    post:
      - path: /tools/book-trip
        to: direct:book-trip

- route:
    id: book-trip
    from:
      uri: direct:book-trip
      steps:
        - onException:
            exception: [JsonValidationException]
            handled: true
            steps:
              - setHeader: {name: CamelHttpResponseCode, constant: 400}
              - setBody:
                  simple: '{"status": "invalid", "errors": ${exception.errors}}'
        - to: json-validator:file:book-trip.schema.json
        - unmarshal: {json: {}}
        - setVariable: {name: trip, simple: "${body}"}
        - setBody:
            constant: '{"status": "duplicate"}'
        - idempotentConsumer:
            simple: ${variable.trip[requestId]}
            steps:
              - doTry:
                  steps:
                    - to: direct:flight-and-hotel
                    - setBody:
                        simple: '{"status": "booked", "flight": "${variable.flight}", "hotel": "${variable.hotel}"}'
                  doCatch:
                    # A saga that could not be undone fails in another way, so this is only said when true.
                    - exception: [HttpOperationFailedException, IOException]
                      steps:
                        - setHeader: {name: CamelHttpResponseCode, constant: 502}
                        - setBody:
                            constant: '{"status": "failed", "detail": "Nothing is booked. Retry with a new requestId."}'

# In a route of its own, so that it has its own error handler: steps inside a doTry have none.
- route:
    id: flight-and-hotel
    errorHandler:
      defaultErrorHandler:
        redeliveryPolicy: {maximumRedeliveries: 2, redeliveryDelay: 100}
    from:
      uri: direct:flight-and-hotel
      steps:
        # Each compensation is on record before its booking starts, so it also runs after a crash. It
        # cancels by requestId, and must do no harm if the booking never happened.
        - saga:
            compensation: direct:cancel-flight
            option:
              - {key: requestId, simple: "${variable.trip[requestId]}"}
            steps:
              - to: {uri: "{{flights.url}}", variableSend: trip, variableReceive: flight}
              - saga:
                  compensation: direct:cancel-hotel
                  option:
                    - {key: requestId, simple: "${variable.trip[requestId]}"}
                  steps:
                    - to: {uri: "{{hotels.url}}", variableSend: trip, variableReceive: hotel}

- from:
    uri: direct:cancel-flight
    steps:
      - toD: "{{flights.url}}/${header.requestId}?httpMethod=DELETE"

- from:
    uri: direct:cancel-hotel
    steps:
      - toD: "{{hotels.url}}/${header.requestId}?httpMethod=DELETE"
