"""Stage 2: finds the time columns of each table, and gives every row its time."""
