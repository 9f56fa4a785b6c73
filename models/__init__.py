"""Chat models, behind one small interface."""
