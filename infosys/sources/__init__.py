"""The life cycle of sources: fetching, publishing, holding and saving their entries."""
