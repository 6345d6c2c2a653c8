"""The trainable networks and their losses."""
