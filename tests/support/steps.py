"""Tool steps as flow text, and which of them ran."""


def echoes(*names):
    return ", ".join(f"{{name: {name}, tool: echo, args: {{value: {name}}}}}" for name in names)


def visited(project):
    return [args["value"] for args in project.effects("echo")]


def pay(name, amount, order="A"):
    return f'{{name: {name}, tool: payment.refund, args: {{order_id: "{order}", amount: "{amount}"}}}}'
