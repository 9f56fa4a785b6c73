flow: review
step:
  - {name: first, tool: payment.refund, args: {order_id: A, amount: 199}}
  - {name: second, tool: payment.refund, args: {order_id: "{{ first.result.refund_id }}", amount: 20}}
review:
  - {name: manager, ask: "Add to {{ first.result.refund_id }}?"}
route:
  - {from: first, to: manager}
  - {from: manager, to: second, condition: manager.result.decision == "approve"}
