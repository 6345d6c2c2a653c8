"""Text only: cloze rules, topics and their samples, the template."""
