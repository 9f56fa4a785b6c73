flow: f
tool:
  - {name: payment.refund, undo: recall}
  - {name: recall, python: "tools.py:recall", risk: write_reversible}
step:
  - {name: a, tool: payment.refund, args: {order: A1, amount: lots, speed: quick}}
  - {name: b, tool: order.query}
route: {from: a, to: b}
