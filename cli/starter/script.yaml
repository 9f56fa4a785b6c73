# Replies for the scripted model, to try the flow without a key. See README.md.
- prompt: You help customers
  turns:
    - calls: [{order.lookup: {order_id: A1}}]
    - calls: [{credit.grant: {order_id: A1, amount: 30}}]
    - say: This reply is scripted. See credits.csv for what was really granted.
