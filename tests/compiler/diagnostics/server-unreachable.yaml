flow: f
mcp:
  - {name: m, command: no-such-program}
tool:
  - {name: t, mcp: m/t, risk: read_only}
agent: {name: a, tools: [t]}
