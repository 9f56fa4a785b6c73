# What the scripted model says in the demo and the tests.
- prompt: You read complaints
  message: A-1001
  turns:
    - calls: [{order.lookup: {order_id: A-1001}}]
    - calls: [{parcel.track: {tracking: PK-71}}]
    - result: {verdict: refund, order_id: A-1001, amount: 199, reason: The driver reported damage.}
- prompt: You pay refunds
  message: A-1001
  turns:
    - calls: [{payment.refund: {order_id: A-1001, amount: 199}}]
    # Models do repeat themselves. This one is answered from the ledger.
    - calls: [{payment.refund: {amount: 199.0, order_id: A-1001}}]
    - calls: [{customer.notify: {order_id: A-1001, text: We have refunded 199.}}]
    - result: {paid: true}
- prompt: You close tickets
  message: A-1001
  turns:
    - calls: [{ticket.close: {order_id: A-1001, note: Arrived damaged; refunded.}}]
    - say: We are sorry about the casserole. Your money is on its way back.

- prompt: You read complaints
  message: A-1002
  turns:
    - calls: [{order.lookup: {order_id: A-1002}}]
    - calls: [{parcel.track: {tracking: PK-72}}]
    - result: {verdict: refund, order_id: A-1002, amount: 899, reason: The carrier lost the parcel.}
- prompt: You pay refunds
  message: A-1002
  turns:
    - calls: [{payment.refund: {order_id: A-1002, amount: 899}}]
    - calls: [{customer.notify: {order_id: A-1002, text: We have looked into your lost parcel.}}]
    - result: {paid: true}
- prompt: You close tickets
  message: A-1002
  turns:
    - calls: [{ticket.close: {order_id: A-1002, note: Lost in transit; refunded.}}]
    - say: The carrier lost your espresso machine, so we have made a refund.

- prompt: You read complaints
  message: A-1003
  turns:
    - calls: [{order.lookup: {order_id: A-1003}}]
    - calls: [{parcel.track: {tracking: PK-73}}]
    - result: {verdict: no_refund, order_id: A-1003, amount: 0, reason: The parcel is on its way.}

- prompt: You read complaints
  turns:
    - result: {verdict: no_refund, order_id: "", amount: 0, reason: "This scripted model knows only orders A-1001, A-1002 and A-1003."}
