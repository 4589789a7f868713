"""What the trainer writes for other programs: TFLite models, bundles and tables of results."""
