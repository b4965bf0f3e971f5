"""Divide an allocation among its tasks, and give each an identity of its own."""
