"""The only code on the submit host that touches Snakemake's objects."""
