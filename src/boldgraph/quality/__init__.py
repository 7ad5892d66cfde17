"""Quality control: the inclusion of scans, subjects and regions, and study-level checks for confounding."""
