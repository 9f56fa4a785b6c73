flow: f
agent:
  - name: triage
    tools: [order.query]
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - from: triage
    to: payer
    condition: triage.result.status = "refund"
  - from: triage
    to: payer
    condition: triage.result.amount > 1 && triage.result.amount < 5
  - from: triage
    to: payer
    condition: triage.result.status "refund"
  - from: triage
    to: payer
    condition: triage.result.amount * 2 > 5
  - from: triage
    to: payer
    condition: triage.result.status == “refund”
  - from: triage
    to: payer
    condition: triage.result.amount ＞ 5
  - from: triage
    to: payer
    condition: (triage.result.amount > 5
  - from: triage
    to: payer
    condition: 1 < triage.result.amount < 5
  - from: triage
    to: payer
    condition: triage.result.amount > 1 AND true
