flow: f
agent:
  - name: a
    system: |
      Help the customer.
      Say {{ input | upper }} and {{ input }.
