"""What is measured on held-out rows: errors, bands and the limits of the monitor."""
