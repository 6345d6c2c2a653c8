"""The only code that imports LAVIS. Importing it registers everything."""

from lavis_hybridprompt.plugin import processors

__all__ = ["processors"]
