"""The `hybridprompt` command."""
