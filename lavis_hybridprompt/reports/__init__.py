"""Tables, plots and the explain page."""
