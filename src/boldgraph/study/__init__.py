"""Discovery and validation of the input: scans, participants and atlases."""
