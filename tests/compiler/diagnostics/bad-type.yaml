flow: f
input: tools.py:plain
agent:
  - name: a
    output: {count: int, note: strng, tags: [string]}
route: {from: a, to: end, condition: a.result.count > 1}
