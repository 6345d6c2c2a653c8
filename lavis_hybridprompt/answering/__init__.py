"""The ensemble, its experts, search and calibration."""
