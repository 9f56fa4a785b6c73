"""LangServe endpoints, the HTTP API, the MCP server and the web console."""
