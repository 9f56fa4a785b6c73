flow: f
tool:
  - {name: lookup, python: "tools.py:plain"}
agent: {name: a, tools: [lookup]}
