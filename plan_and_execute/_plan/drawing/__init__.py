"""Plans and runs as text, HTML, Markdown and diagrams."""
