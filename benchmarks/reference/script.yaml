# With `needs`, a side whose tools fail gets no answer.
- prompt: You read an after-sales ticket
  needs: amount|ok\b
  turns:
    - calls: [{order.query: {order_id: A1}}, {order.validate: {order_id: A1}}]
    - result: {status: need_refund}
- prompt: You pay the refund
  needs: refund_id|sent
  turns:
    - calls: [{payment.refund: {order_id: A1, amount: 199}}]
    - calls: [{notify.user: {order_id: A1, kind: refund_started}}]
    - result: {status: refunded}
- prompt: You check that the refund
  needs: closed
  turns:
    - calls: [{order.finish: {order_id: A1}}]
    - say: The refund is paid and the ticket is closed.
