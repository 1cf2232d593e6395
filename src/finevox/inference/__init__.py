"""A model, its file, and its way from one scan to that scan's mask."""
