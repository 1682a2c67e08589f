"""The HTTP front end. Each route module has `ROUTES`, which maps "METHOD /path" to an async handler."""
