"""Plans and results as data: define, check, read, write and draw them. No I/O but plan files."""
