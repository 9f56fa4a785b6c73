"""Chat models. An agent calls each through `model.Model`."""
