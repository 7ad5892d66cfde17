"""Study designs, resampling and multiple testing."""
