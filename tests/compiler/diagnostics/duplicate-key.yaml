flow: f
agent:
  - name: a
    system: One.
    system: Two.
agents:
  - name: b
route: {from: a, to: b}
