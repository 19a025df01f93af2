# A support agent that can refund an order. story.py puts it through a bad day.
- rest:
    post:
      - path: /support
        to: direct:support

- route:
    id: support
    from:
      uri: direct:support
      steps:
        - agent:
            model: "{{main-model}}"
            system: You are a shop's support agent. Refund damaged orders.
            tags: shop
            onComplete: direct:tell-customer
            parameters:
              fallbackModels: "{{backup-model}}"

- route:
    id: refund
    from:
      uri: ai-tool:refund
      parameters:
        tags: shop
        description: Refunds an order.
        parameter.orderId: string
        parameter.orderId.required: true
        parameter.amount: number
        parameter.amount.required: true
        idempotencyKey: orderId
        approval: ${header.amount} > 200
        reconcile: direct:find-refund
      steps:
        - setBody:
            simple: '{"orderId": "${header.orderId}", "amount": ${header.amount}}'
        - to: "{{shop}}/refunds?httpMethod=POST"

# After a crash, the payments service is asked whether the money moved.
- route:
    id: find-refund
    from:
      uri: direct:find-refund
      steps:
        - toD: "{{shop}}/refunds/${header.orderId}?httpMethod=GET&okStatusCodeRange=200-299,404"
        - filter:
            simple: ${header.CamelHttpResponseCode} == 404
            steps:
              - throwException:
                  exceptionType: cameleer_llm.ToolError
                  message: There is no such refund.

- route:
    id: tell-customer
    from:
      uri: direct:tell-customer
      steps:
        - to: "{{shop}}/messages?httpMethod=POST"
