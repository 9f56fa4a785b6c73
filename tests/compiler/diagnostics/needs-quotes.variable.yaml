flow: f
model:
  - {name: m, api_key: ${KEY}}
agent: {name: a}
