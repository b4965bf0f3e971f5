"""The code that runs inside an allocation. It starts on billed time, so it imports little."""
