"""A comparison for the terminal, as a page, and as Markdown for a model card."""
