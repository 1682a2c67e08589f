"""A grid information service: GRIS, GIIS and BDII in one program."""
