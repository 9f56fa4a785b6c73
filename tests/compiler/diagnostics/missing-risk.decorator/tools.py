from handrail import tool


@tool
def pay(amount: float): ...
