flow: f
agent:
  - name: triage
    tools: [order.query]
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - from: triage
    to: payer
    condition: "late" in triage.result.tags
