"""The few colours and marks that pages and diagrams share.

Text always inherits its colour, because a notebook's theme need not be the system's. These are
mid-tones, used for lines, marks and tints, that stand out on white and on near-black.
"""

GREY = "#858b94"
BLUE = "#3b82f6"
GREEN = "#219a57"
AMBER = "#c4820e"
RED = "#e5484d"
PURPLE = "#a855f7"

COLOURS = {
    "pending": GREY,
    "running": BLUE,
    "completed": GREEN,
    "failed": RED,
    "skipped": GREY,
    "paused": AMBER,
    "partial": RED,
    "stopped": GREY,
}
MARKS = {"pending": "○", "running": "●", "completed": "✓", "failed": "✗", "skipped": "–"}

SANS = "system-ui,-apple-system,'Segoe UI',Roboto,'Noto Sans',sans-serif"
MONO = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"


def tint(colour: str, opacity: float) -> str:
    """A translucent colour, in the one notation that Jupyter's sanitiser keeps."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"
