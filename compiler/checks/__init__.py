"""The check pass: mistakes that show only when the whole flow is known."""
