"""The routes, one file a topic. Their docstrings are the text of the OpenAPI document."""
