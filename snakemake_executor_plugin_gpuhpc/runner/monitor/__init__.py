"""Measure what a job uses."""
