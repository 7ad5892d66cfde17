"""One module for each input layout. Each detects its layout in a directory and builds the scans."""
