"""The conformal filter: risks, the threshold and calibrations."""
