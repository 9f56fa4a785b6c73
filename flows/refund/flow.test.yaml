# `handrail test` plays these, and the demo's scripted model says what they say.
defaults:
  user: ana
  permissions: [payment:refund]

x-lost-parcel: &lost
  input: Order A-1002 never came.
  cue: A-1002
x-triage-of-the-lost-parcel: &triage-lost
  - calls: [{order.lookup: {order_id: A-1002}}]
  - calls: [{parcel.track: {tracking: PK-72}}]
  - result: {verdict: refund, order_id: A-1002, amount: 899, reason: The carrier lost the parcel.}

scenarios:
  - name: a small refund is paid once, though the model asks twice
    input: Order A-1001 arrived cracked.
    cue: A-1001
    model:
      triage:
        - calls: [{order.lookup: {order_id: A-1001}}]
        - calls: [{parcel.track: {tracking: PK-71}}]
        - result: {verdict: refund, order_id: A-1001, amount: 199, reason: The driver reported damage.}
      cashier:
        - calls: [{payment.refund: {order_id: A-1001, amount: 199}}]
        - calls: [{payment.refund: {amount: 199.0, order_id: A-1001}}]
        - calls: [{customer.notify: {order_id: A-1001, text: We have refunded 199.}}]
        - result: {paid: true}
      closer:
        - calls: [{ticket.close: {order_id: A-1001, note: Arrived damaged; refunded.}}]
        - say: We are sorry about the casserole. Your money is on its way back.
    expect:
      path: [triage, cashier, closer]
      calls: [order.lookup, parcel.track, {payment.refund: {amount: 199}}, customer.notify, ticket.close]
      asked: []

  - name: a large refund is paid after approval
    <<: *lost
    model:
      triage: *triage-lost
      cashier:
        - calls: [{payment.refund: {order_id: A-1002, amount: 899}}]
        - calls: [{customer.notify: {order_id: A-1002, text: We have looked into your lost parcel.}}]
        - result: {paid: true}
      closer:
        - calls: [{ticket.close: {order_id: A-1002, note: Lost in transit; refunded.}}]
        - say: The carrier lost your espresso machine, so we have made a refund.
    people: [approve]
    expect:
      asked: [payment.refund]
      calls: [order.lookup, parcel.track, {payment.refund: {amount: 899}}, customer.notify, ticket.close]

  - name: after a rejection, a smaller refund needs a person too
    <<: *lost
    model:
      triage: *triage-lost
      cashier:
        - calls: [{payment.refund: {order_id: A-1002, amount: 899}}]
        - calls: [{payment.refund: {order_id: A-1002, amount: 499}}]
    people: [{decision: reject, value: The carrier will pay.}]
    expect:
      status: waiting_human
      asked: [payment.refund, payment.refund]
      calls: [order.lookup, parcel.track]

  - name: neither more than the order's total nor a second refund is paid
    <<: *lost
    already: [{payment.refund: {order_id: A-1002, amount: 100}}]
    model:
      triage: *triage-lost
      cashier:
        - calls: [{payment.refund: {order_id: A-1002, amount: 900}}]
        - calls: [{payment.refund: {order_id: A-1002, amount: 50}}]
        - result: {paid: false}
    expect:
      path: [triage, cashier]
      refused: [{payment.refund: {amount: 900}}, {payment.refund: {amount: 50}}]
      output: {paid: false}

  - name: a parcel on its way is not refunded
    input: Where is order A-1003?
    cue: A-1003
    model:
      triage:
        - calls: [{order.lookup: {order_id: A-1003}}]
        - calls: [{parcel.track: {tracking: PK-73}}]
        - result: {verdict: no_refund, order_id: A-1003, amount: 0, reason: The parcel is on its way.}
    expect: {path: [triage], output: {verdict: no_refund}}

  - name: a message about no order ends at triage
    input: Hello.
    cue: ""
    model:
      triage:
        result: {verdict: no_refund, order_id: "", amount: 0, reason: "This scripted model knows only orders A-1001, A-1002 and A-1003."}
    expect: {path: [triage], calls: []}
