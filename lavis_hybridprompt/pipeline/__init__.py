"""Joins models to files, without LAVIS: model folders, image features, answering."""
