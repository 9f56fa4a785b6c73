flow: f
mcp:
  - {name: logistics, url: "http://localhost/mcp"}
tool:
  - {name: fee, mcp: logistic/fee, risk: read_only}
agent: {name: a, tools: [fee]}
