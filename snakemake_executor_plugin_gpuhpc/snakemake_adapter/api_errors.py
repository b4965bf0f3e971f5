"""Turn our errors into those that Snakemake prints well."""

from collections.abc import Iterator
from contextlib import contextmanager

from snakemake_interface_common.exceptions import ApiError

from ..errors import GpuhpcError


@contextmanager
def without_traceback() -> Iterator[None]:
    """Raise our errors as ApiError, the only kind that Snakemake prints with no stack frame."""
    try:
        yield
    except GpuhpcError as error:
        raise ApiError(f"gpuhpc: {error}") from None
