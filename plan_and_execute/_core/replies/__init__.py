"""Models' replies, read leniently where their meaning is not in doubt."""
