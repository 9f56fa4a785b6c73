flow: f
tool:
  - {name: order.query, risk: readonly, retries: many}
model:
  - {name: m, base_url: localhost:8000, api_key: $KEY}
agent:
  - name: a
    system: [one, two]
route:
  - from: a
    to: end
    condition:
limits: {max_steps: 0}
