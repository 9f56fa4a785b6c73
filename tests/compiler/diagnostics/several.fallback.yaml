flow: f
agent: {name: a}
fallback:
  - {when: agent_eror, action: notify_human, agent: aa}
