"""`train --from`: a new bundle for the hardware that is left."""
