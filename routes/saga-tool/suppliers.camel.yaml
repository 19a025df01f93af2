# A pretend airline and hotel on the same server, so that the example runs by itself.
# Point flights.url and hotels.url at real ones in application.properties.

- rest:
    path: /pretend/{supplier}
    bindingMode: auto
    post:
      - to: direct:pretend-to-book
    delete:
      - path: /{requestId}
        to: direct:pretend-to-cancel

- route:
    id: pretend-to-book
    from:
      uri: direct:pretend-to-book
      steps:
        - choice:
            when:
              - simple: ${header.supplier} == 'hotels' && ${body[city]} == 'Atlantis'
                steps:
                  - setHeader: {name: CamelHttpResponseCode, constant: 409}
            otherwise:
              steps:
                - log: "${header.supplier}: booked ${body[requestId]}"
                - setBody: {simple: "${header.supplier}-${random(1000,10000)}"}

- route:
    id: pretend-to-cancel
    from:
      uri: direct:pretend-to-cancel
      steps:
        - log: "${header.supplier}: cancelled ${header.requestId}"
