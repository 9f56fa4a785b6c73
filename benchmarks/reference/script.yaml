- prompt: You read an after-sales ticket
  turns:
    - calls: [{order.query: {order_id: A1}}, {order.validate: {order_id: A1}}]
    - result: {status: need_refund}
- prompt: You pay the refund
  turns:
    - calls: [{payment.refund: {order_id: A1, amount: 199}}]
    - calls: [{notify.user: {order_id: A1, kind: refund_started}}]
    - result: {status: refunded}
- prompt: You check that the refund
  turns:
    - calls: [{order.finish: {order_id: A1}}]
    - say: The refund is paid and the ticket is closed.
