flow: f
agent: {name: a}
fallback:
  - {when: limit, action: notify_human}
