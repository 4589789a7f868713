"""What the trainer writes for other programs: TFLite models, their folder, and result tables."""
