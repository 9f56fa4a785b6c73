# What the scripted model says in the tests.
- prompt: You report stock
  turns:
    - calls: [{stock.levels: {warehouse: north}}]
    - say: KETTLE 12, MUG 40, WHISK 150.
- prompt: You forecast demand
  turns:
    - calls: [{sales.weekly: {warehouse: north}}]
    - say: KETTLE 22, MUG 64, WHISK 6.
- prompt: You know the suppliers
  turns:
    - calls: [{supplier.terms: {}}]
    - say: KETTLE takes 2 weeks in packs of 10; MUG 3 weeks in packs of 48; WHISK 1 week in packs of 25.
- prompt: You plan purchases
  turns:
    - result:
        orders: [{sku: KETTLE, quantity: 80}, {sku: MUG, quantity: 288}]
        advice: Kettles and mugs run out within a week.
