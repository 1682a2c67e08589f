"""The LDAP protocol and its data formats. No module here does I/O or reads a clock, except to load schema files."""
