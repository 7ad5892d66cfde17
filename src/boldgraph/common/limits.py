"""Input size limits. Each is well above the size of real studies; docs/inputs.md lists them."""

MAX_TABLE_BYTES = 256 * 2**20  # after decompression
MAX_TABLE_CELLS = 10_000_000
MAX_TABLE_ROWS = 1_000_000
MAX_REGIONS = 2_000
MAX_CONFIG_BYTES = 2**20
