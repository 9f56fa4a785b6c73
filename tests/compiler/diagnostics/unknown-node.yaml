flow: f
agent:
  - name: triage
    tools: [order.query]
    output: {status: [refund, no_refund], amount: number, tags: "string[]"}
  - {name: payer, tools: [payment.refund]}
route:
  - {from: triage, to: payr}
fallback:
  - {when: limit, action: fail, agent: nobody}
