flow: f
agent: [{name: a}, {name: b}, {name: c}]
route: [{from: a, to: b}, {from: b, to: c}]
limits: {max_rounds: 1}
