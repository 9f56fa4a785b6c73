"""LangGraph's saver and store, over Handrail's tables."""
