flow: f
tool:
  - {name: order lookup, python: "tools.py:plain", risk: read_only}
agent: [{name: input}, {name: a.b}]
route: {from: input, to: a.b}
