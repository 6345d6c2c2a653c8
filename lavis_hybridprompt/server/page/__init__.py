"""The page at /, which loads nothing but these files."""
