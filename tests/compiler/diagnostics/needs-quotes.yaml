flow: f
agent:
  - {name: a, output: {tags: string[]}}
