"""The node's side of `gpuhpc shell`."""
