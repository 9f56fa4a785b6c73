"""The example flows for `langgraph dev`, each as a user who may use all of it."""

from pathlib import Path

from handrail import studio_graph

HERE = Path(__file__).parent

refund = studio_graph(HERE / "refund/flow.yaml", user="ana", permissions=["payment:refund"])
inventory = studio_graph(HERE / "inventory/flow.yaml", user="ana", claims={"warehouses": ["north", "south"]})
replies = studio_graph(HERE / "replies/flow.yaml", user="ana")
operations = studio_graph(
    HERE / "operations/flow.yaml", user="ana", permissions=["ops:tickets", "ops:deploy", "ops:lead"]
)
