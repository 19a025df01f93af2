# What the campaign's and the soak's nodes serve. Every effect goes to the witness.
- from:
    uri: ai-tool:pay
    parameters:
      tags: shop
      description: Pays for an order.
      parameter.order: string
      parameter.amount: number
      approval: ${header.amount} > 200
    steps:
      - toD: "{{witness}}/pay/${header.order}?httpMethod=POST"

- from:
    uri: platform-http:/support
    steps:
      - agent: {id: support, model: "{{agent-model}}", tags: shop}

- from:
    uri: platform-http:/trip
    steps:
      - setVariable: {name: booking, simple: "${header.order}.${exchangeId}"}
      - setBody: {constant: duplicate}
      - idempotentConsumer:
          id: trips
          header: order
          steps:
            - saga:
                compensation: direct:cancel
                option:
                  - {key: booking, simple: "${variable.booking}"}
                steps:
                  - toD: "{{witness}}/flight/${variable.booking}?httpMethod=POST"
                  - toD: "{{witness}}/hotel/${variable.booking}?httpMethod=POST"
            - setBody: {constant: booked}

- from:
    uri: direct:cancel
    steps:
      - toD: "{{witness}}/cancel/${header.booking}?httpMethod=POST"
