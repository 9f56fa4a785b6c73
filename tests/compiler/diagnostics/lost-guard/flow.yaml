flow: f
tool: {name: "*", approver: clerk}
agent: {name: a, tools: wire}
