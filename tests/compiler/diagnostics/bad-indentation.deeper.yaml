flow: f
agent:
  - name: a
      system: Be kind.
