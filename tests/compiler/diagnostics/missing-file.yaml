flow: f
tool:
  - {name: one, python: "tool.py:plain", risk: read_only}
agent: {name: a, tools: [one]}
