flow: f
tool:
  - {name: one, python: "tools.py:plian", risk: read_only}
  - {name: two, python: "tools.py:positional", risk: read_only}
agent: {name: a, tools: [one, two]}
