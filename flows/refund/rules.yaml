flow: refund-rules
description: The tools in tools.py and their rules, for the agent in agent.py.

tool:
  - name: payment.refund
    permission: payment:refund
    allow: args.amount <= calls.order.lookup.data.total
    approval: args.amount > 500
    once_per: [order_id]
