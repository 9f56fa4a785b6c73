"""The tool registry, its sources, and the gate that every call passes."""
