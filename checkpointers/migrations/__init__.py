"""Numbered schema changes. A released file is never edited."""
