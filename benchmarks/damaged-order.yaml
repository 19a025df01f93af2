# A damaged order as one tool: look it up, apply the rules, refund and label it as a saga, and write to the customer.
- from:
    uri: ai-tool:resolve_damaged_order
    parameters:
      tags: shop
      description: Refunds a delivered order that arrived damaged, and emails the customer a return label.
      parameter.orderId: string
      parameter.orderId.required: true
      parameter.reason: string
      parameter.reason.required: true
      idempotencyKey: orderId
    steps:
      - toD: "{{shop}}/orders/${header.orderId}?httpMethod=GET"
      - unmarshal: {json: {}}
      - setVariable: {name: order, simple: "${body}"}
      - filter:
          simple: "${variable.order[status]} != 'delivered' || ${variable.order[total]} > 200"
          steps:
            - throwException: {exceptionType: cameleer_llm.ToolError, message: A person must handle this order.}
      - saga:
          compensation: direct:cancel-refund
          option: [{key: orderId, simple: "${header.orderId}"}]
          steps:
            - setBody:
                simple: '{"orderId": "${header.orderId}", "amount": ${variable.order[total]}, "reason": "${header.reason}"}'
            - to: "{{shop}}/refunds?httpMethod=POST"
            - setVariable: {name: refund, jsonpath: $.refundId}
            - setBody: {simple: '{"orderId": "${header.orderId}"}'}
            - to: "{{shop}}/labels?httpMethod=POST"
            - setVariable: {name: label, jsonpath: $.labelUrl}
      - setBody: {simple: '{"to": "${variable.order[email]}", "label": "${variable.label}"}'}
      - to: "{{shop}}/emails?httpMethod=POST"
      - setBody:
          simple: '{"refundId": "${variable.refund}", "amount": ${variable.order[total]}, "label": "${variable.label}"}'
- from:
    uri: direct:cancel-refund
    steps:
      - toD: "{{shop}}/refunds/${header.orderId}?httpMethod=DELETE"
