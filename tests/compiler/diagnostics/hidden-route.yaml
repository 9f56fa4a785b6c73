flow: f
agent:
  - name: triage
    tools: [order.query]
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - from: triage
    to: payer
    condition: triage.result.amount > 500
  - from: triage
    to: payer
    condition: triage.result.amount > 5000 and triage.result.status == "refund"
  - {from: triage, to: end}
  - {from: triage, to: payer}
