flow: f
agent:
  - name: triage
    tools: [order.query]
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - from: triage
    to: payer
    condition: triage.result.stauts == "refund"
  - from: triage
    to: payer
    condition: triage.status == "refund"
  - from: triage
    to: payer
    condition: calls.order.query.data.amont > 5
  - from: triage
    to: payer
    condition: calls.order.query.succes
  - from: triage
    to: payer
    condition: user.warehouse == "north"
tool:
  - {name: payment.refund, approval: args.amout > 500, once_per: [order]}
