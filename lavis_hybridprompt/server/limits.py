"""What bounds the server's time and memory. It imports nothing heavy, so `--help` can show the defaults."""

from dataclasses import dataclass

MB = 10**6
MAX_QUESTIONS = 64
MAX_CHOICES = 100


@dataclass(frozen=True)
class Limits:
    queue: int = 64
    """Requests that are uploading, waiting or being answered."""
    upload_mb: int = 32
    """Of a whole request."""
    upload_seconds: float = 120
    """A stalled upload must not keep its place in the queue."""
    cache_mb: int = 256
    """Of the features of recent images."""
