"""Every file that the login node and a job exchange: its name, format, reader and writer."""
