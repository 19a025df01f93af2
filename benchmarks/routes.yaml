- from:
    uri: direct:ten-steps
    steps:
      - setHeader: {name: source, constant: web}
      - setHeader: {name: orderId, simple: "${body[id]}"}
      - setHeader: {name: amount, simple: "${body[total]}"}
      - setHeader: {name: label, simple: "${header.source}-${header.orderId.toUpperCase()}"}
      - setProperty: {name: lines, simple: "${body[lines].size()}"}
      - choice:
          when:
            - simple: "${header.amount} > 200 && ${body[country]} == 'US'"
              steps: [setHeader: {name: lane, constant: review}]
            - simple: "${body[country]} in 'DE,FR,NL'"
              steps: [setHeader: {name: lane, constant: eu}]
      - filter:
          simple: "${exchangeProperty.lines} > 1"
          steps: [setHeader: {name: bundle, constant: "true"}]
      - removeHeader: source
      - setVariable: {name: summary, simple: "${header.label} via ${header.lane}"}
      - setBody: {simple: '{"summary": "${variable.summary}", "amount": ${header.amount}}'}
- from:
    uri: direct:split
    steps:
      - split:
          simple: ${body}
          aggregationStrategy: "#class:StringAggregationStrategy"
          steps: [setBody: {simple: "${body}."}]
      - setBody: {simple: "${length()}"}
- from:
    uri: direct:parallel-split
    steps:
      - split:
          simple: ${body}
          parallelProcessing: true
          aggregationStrategy: "#class:StringAggregationStrategy"
          steps: [setBody: {simple: "${body}."}]
      - setBody: {simple: "${length()}"}
- from:
    uri: direct:aggregate
    steps:
      - split:
          simple: ${body}
          steps:
            - setBody: {simple: "${body}."}
            - aggregate:
                correlationExpression: {constant: all}
                aggregationStrategy: "#class:StringAggregationStrategy"
                completionSizeExpression: {exchangeProperty: CamelSplitSize}
                steps: [setVariable: {name: "global:length", simple: "${length()}"}]
      - setBody: {variable: "global:length"}
