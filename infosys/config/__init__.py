"""The settings of a node, and a reader for each supported configuration format."""
