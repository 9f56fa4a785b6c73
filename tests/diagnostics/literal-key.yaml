flow: f
model:
  - {name: m, api_key: not-a-real-key-but-long-enough}
agent: {name: a}
