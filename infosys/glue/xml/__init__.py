"""GLUE 2 as hierarchical XML, and the XPath and XQuery engines that query it."""
