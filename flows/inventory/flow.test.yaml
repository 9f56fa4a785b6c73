defaults:
  input: {warehouse: north}
  user: ana
  claims: {warehouses: [north]}
  model:
    stock:
      - calls: [{stock.levels: {warehouse: north}}]
      - say: KETTLE 12, MUG 40, WHISK 150.
    demand:
      - calls: [{sales.weekly: {warehouse: north}}]
      - say: KETTLE 22, MUG 64, WHISK 6.
    supply:
      - calls: [supplier.terms]
      - say: KETTLE takes 2 weeks in packs of 10; MUG 3 weeks in packs of 48; WHISK 1 week in packs of 25.
    planner:
      result:
        orders: [{sku: KETTLE, quantity: 80}, {sku: MUG, quantity: 288}]
        advice: Kettles and mugs run out within a week.

scenarios:
  - name: only the large order needs approval
    tools: {purchase.draft: {data: {draft_id: d1}}}
    people: [{decision: approve, args: {sku: MUG}}]
    expect:
      path: [demand, stock, supply, planner, draft]
      asked: [purchase.draft]
      output: [{draft_id: d1}, {draft_id: d1}]

  - name: if one draft fails, the others are withdrawn
    tools:
      purchase.draft:
        - {args: {sku: KETTLE}, data: {draft_id: d1}}
        - {args: {sku: MUG}, error: MUG is no longer sold.}
    people: [approve]
    expect:
      status: failed_final
      calls:
        - sales.weekly
        - stock.levels
        - supplier.terms
        - purchase.draft: {sku: KETTLE}
        - purchase.draft: {sku: MUG}
        - purchase.withdraw: {draft_id: d1}

  - name: with nothing to order, nothing is drafted
    model: {planner: {result: {orders: [], advice: There is enough of everything.}}}
    expect: {path: [demand, stock, supply, planner]}
