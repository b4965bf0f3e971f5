"""Errors that are the user's to mend, and are shown without a traceback."""


class GpuhpcError(Exception):
    """The message says what was asked, why it cannot be, and what would work."""


class SiteError(GpuhpcError):
    """A site file is missing or wrong."""


class RequestError(GpuhpcError):
    """A rule's resources make no sense, or do not fit the site."""
