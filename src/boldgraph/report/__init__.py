"""HTML pages, figures and methods text, built from the published result tables."""
