"""Who may connect, what each caller may learn, and what a node may be made to spend."""
