"""The site model, its loading and validation, and the GPU catalogue."""
