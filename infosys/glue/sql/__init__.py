"""GLUE data as SQL tables, and the SQLite database that queries them."""
