"""The parcel carrier's MCP server, over stdio."""

from mcp.server.fastmcp import FastMCP

PARCELS = {
    "PK-71": {"state": "delivered", "damaged": True},
    "PK-72": {"state": "lost", "damaged": False},
    "PK-73": {"state": "in_transit", "damaged": False},
}

server = FastMCP("carrier", log_level="WARNING")


@server.tool()
def track(tracking: str) -> dict[str, str | bool]:
    """Where a parcel is, and whether the driver reported damage."""
    if tracking not in PARCELS:
        raise ValueError(f"no parcel has the number {tracking}")
    return {"tracking": tracking, **PARCELS[tracking]}


if __name__ == "__main__":
    server.run()
