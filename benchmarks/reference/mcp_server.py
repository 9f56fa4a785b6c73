"""The same tools, over stdio."""

from mcp.server.fastmcp import FastMCP

import tools

server = FastMCP("shop", log_level="WARNING")
for name in ("order_query", "order_validate", "payment_refund", "notify_user", "order_finish"):
    server.add_tool(getattr(tools, name))
server.run()
