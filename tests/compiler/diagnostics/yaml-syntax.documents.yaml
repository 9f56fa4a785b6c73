flow: f
agent: {name: a}
---
flow: g
