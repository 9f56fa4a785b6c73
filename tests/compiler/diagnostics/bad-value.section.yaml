flow: f
agents:
  triage: {system: Be kind.}
route:
  - {from: triage, to: end}
