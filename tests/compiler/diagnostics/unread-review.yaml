flow: f
agent: [{name: writer}, {name: sender}]
review: {name: chair, ask: "May it go out?"}
route:
  - {from: writer, to: chair}
  - {from: chair, to: sender}
