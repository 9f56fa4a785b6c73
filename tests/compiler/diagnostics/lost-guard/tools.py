from handrail import tool


@tool("wire", risk="write_irreversible", approver="cfo", approval=False, once_per=["invoice"])
def wire(invoice: str, amount: int): ...
