"""Files and frames to a Panel."""
