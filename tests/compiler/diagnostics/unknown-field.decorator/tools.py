from handrail import tool


@tool(
    "pay",
    risk="write_irreversible",
    approval="args.amuont > 500",
)
def pay(amount: float): ...
