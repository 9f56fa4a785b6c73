flow: f
agent: {name: a}
fallback:
  - {when: tool_eror, action: fail}
