flow: f
agent:
  - name: triage
    tools: [order.query]
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - from: triage
    to: payer
    condition: triage.result.status == refund
  - from: triage
    to: payer
    condition: triage.result.status in ["refund", no_refund]
