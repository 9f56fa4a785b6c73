flow: f
agent: {name: a, system: Café}
