"""The entries in memory: parsing, the tree, indexes, searches and access rules. Only `loading` does I/O."""
