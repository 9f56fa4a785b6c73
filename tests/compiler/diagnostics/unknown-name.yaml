flow: f
agent:
  - name: triage
    tools: [order.query]
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - from: triage
    to: payer
    condition: triag.result.amount > 5
  - from: triage
    to: payer
    condition: status == "refund"
  - from: triage
    to: payer
    condition: args.amount > 5
  - from: triage
    to: payer
    condition: item.id == 1
