"""Stage 4: merges the series of all files by sensor, cleans them and describes each sensor."""
