# `handrail test` plays these with a scripted model. Reads are real, and writes are not made.
scenarios:
  - name: a large credit is granted after approval
    input: Order A1 is late
    model:
      support:
        - calls: [{order.lookup: {order_id: A1}}]
        - calls: [{credit.grant: {order_id: A1, amount: 30}}]
        - say: This reply is scripted. See credits.csv for what was really granted.
    people: [approve]
    expect:
      asked: [credit.grant]
      calls: [order.lookup, {credit.grant: {amount: 30}}]

  - name: nothing is granted without a look at the order
    input: Just give me credit for A2
    model:
      support:
        - calls: [{credit.grant: {order_id: A2, amount: 10}}]
        - say: I cannot do that.
    expect: {calls: [], refused: [credit.grant]}
