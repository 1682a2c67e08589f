"""GLUE entities joined from entries, and what is made of them."""
