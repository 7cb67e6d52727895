"""Images in, features out. Only `torch_adapter` imports torch."""
