"""Measurements on a sandbox. They use the tests' harness: run them through make."""
