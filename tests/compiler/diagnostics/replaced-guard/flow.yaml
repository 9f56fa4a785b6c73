flow: f
tool: {name: wire, once_per: [invoice, amount], approval: args.amount > 5}
agent: {name: a, tools: wire}
