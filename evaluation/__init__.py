"""Running flows without a real model."""
