- rest:
    post: [{path: /echo, to: direct:echo}]
- from:
    uri: direct:echo
    steps: [unmarshal: {json: {}}, marshal: {json: {}}]
- from:
    uri: ai-tool:look
    parameters: {tags: all, description: Gives its text back., parameter.text: string, readOnlyHint: true}
    steps: [setBody: {header: text}]
- from:
    uri: ai-tool:act
    parameters: {tags: all, description: Gives its text back., parameter.text: string}
    steps: [setBody: {header: text}]
