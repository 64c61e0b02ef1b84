"""Plans and results as data: their checks, files and pictures. Nothing here waits or calls."""
