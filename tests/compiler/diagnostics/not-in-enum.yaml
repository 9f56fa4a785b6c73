flow: f
agent:
  - name: triage
    tools: [order.query]
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - from: triage
    to: payer
    condition: triage.result.status == "refunded"
  - from: triage
    to: payer
    condition: calls.order.query.data.state in ["paid", "lost"]
