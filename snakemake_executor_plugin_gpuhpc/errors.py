"""Errors that the user can correct."""


class GpuhpcError(Exception):
    """An error shown without a traceback. It says what was asked, why not, and what would work."""


class BackendError(GpuhpcError):
    """A back end gave no answer. After a query, this says nothing about the jobs."""


class SiteError(GpuhpcError):
    """A site file is missing or wrong."""


class RequestError(GpuhpcError):
    """A rule's resources make no sense, or do not fit the site."""
