flow: f
mcp:
  - {name: m, url: "http://localhost/mcp", command: npx}
step:
  - {name: s, tool: order.query, flow: other.yaml}
