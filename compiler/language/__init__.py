"""The flow schema, conditions, templates and types."""
