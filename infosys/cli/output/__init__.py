"""Formats the results of the commands as tables, JSON, CSV and LDIF."""
