"""What is kept on disk: models, runs, image features and unfinished predictions."""
