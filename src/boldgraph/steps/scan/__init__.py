"""The per-scan steps, their reference images, and the cohort."""
