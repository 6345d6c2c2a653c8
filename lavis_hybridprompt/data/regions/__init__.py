"""Region features from files: other detectors' formats, and our own store."""

from lavis_hybridprompt.data.regions.formats import open_regions
from lavis_hybridprompt.data.regions.regions import Regions
from lavis_hybridprompt.data.regions.source import RegionSource
from lavis_hybridprompt.data.regions.store import write_store

__all__ = ["RegionSource", "Regions", "open_regions", "write_store"]
