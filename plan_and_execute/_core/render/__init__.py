"""Plans and runs drawn as text, Markdown, diagrams and HTML."""
