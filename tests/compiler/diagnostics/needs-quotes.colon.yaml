flow: f
agent:
  - name: a
    system: Remember this: be kind.
