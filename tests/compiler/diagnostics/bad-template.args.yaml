flow: f
input: {id: string}
step:
  - {name: a, tool: order.query, args: {order_id: input.id}}
  - {name: b, tool: order.query, args: {order_id: "${input.id}"}}
  - {name: c, tool: order.query, args: {order_id: "input.id"}}
route: {from: a, to: [b, c]}
