"""Reports as single HTML files: inline SVG, no script, and nothing fetched."""
