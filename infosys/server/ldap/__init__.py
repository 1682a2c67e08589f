"""The LDAP front end."""
