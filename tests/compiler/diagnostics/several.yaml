flow: f
agent:
  - name: triage
    tools: [order.qury]
    sytem: Be kind.
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - {from: triage, to: payer, condition: triage.result.state == "refund"}
  - {from: payer, to: auditor}
limits: {deadline: soon}
