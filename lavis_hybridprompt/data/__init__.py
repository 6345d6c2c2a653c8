"""Users' files in, validated records out."""
