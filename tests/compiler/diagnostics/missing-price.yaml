flow: f
agent: {name: a, model: qwen-max}
limits: {max_cost: 2}
