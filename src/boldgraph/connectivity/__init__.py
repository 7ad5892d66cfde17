"""Static and dynamic (windowed) functional connectivity."""
