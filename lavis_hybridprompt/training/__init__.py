"""The one trainer: data, steps, optimizer and processes."""
