"""HybridPrompt and TCF for LAVIS."""
