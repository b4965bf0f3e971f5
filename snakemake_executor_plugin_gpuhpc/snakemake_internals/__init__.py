"""Every use of a name that Snakemake's plugin interface does not promise, and every patch."""
