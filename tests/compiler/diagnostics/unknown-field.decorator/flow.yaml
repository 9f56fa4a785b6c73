flow: f
agent: {name: a, tools: [pay]}
