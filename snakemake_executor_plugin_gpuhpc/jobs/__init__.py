"""A job from submission to verdict: its record, journal, lifecycle and supervisor."""
