"""Every use of a name that Snakemake's plugin interface does not promise, and every patch.

To use a private name, add it to `names.NEEDED`, and write a function in this package that uses it.
To replace some of Snakemake's code, add an entry to `patches`. Both are checked at a run's start.
"""
