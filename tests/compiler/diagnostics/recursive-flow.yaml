flow: f
step:
  - {name: again, flow: recursive-flow.yaml}
