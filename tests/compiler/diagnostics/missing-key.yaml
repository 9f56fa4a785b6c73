agent:
  - name: a
step:
  - name: s
mcp:
  - name: m
route:
  - from: a
