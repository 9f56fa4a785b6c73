flow: reader
description: One long conversation. The context limit is raised so that, like the baseline, it sends all of it.
tool: [{name: page.read, python: "tools.py:page_read", risk: read_only}]
agent:
  - {name: reader, model: scripted, system: You read every page., tools: [page.read]}
limits: {max_steps: 10000, max_tokens: 1000000000, max_context: 1000000}
