"""Shows that each side did the work. Apart from tools.py, which Handrail loads as a module of its own."""

from collections import Counter

calls: Counter[str] = Counter()
