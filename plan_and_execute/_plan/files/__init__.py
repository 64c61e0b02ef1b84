"""Plan files, and the text formats that they are written in."""
