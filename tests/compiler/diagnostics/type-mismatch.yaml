flow: f
agent:
  - name: triage
    tools: [order.query]
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - from: triage
    to: payer
    condition: triage.result.amount > "500"
  - from: triage
    to: payer
    condition: triage.result.tags > 2
  - from: triage
    to: payer
    condition: triage.result.status
  - from: triage
    to: payer
    condition: len(triage.result.amount) == 1
  - from: triage
    to: payer
    condition: 5 in triage.result.tags
