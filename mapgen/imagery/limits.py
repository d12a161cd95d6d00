"""Limits on imagery, set well above real use. docs/inputs.md states them."""

MAX_FILES = 500_000
MAX_FOLDER_DEPTH = 32
MAX_ZIP_MEMBERS = 100_000
MAX_VRT_DEPTH = 8
MAX_BANDS = 512
# GDAL decodes a block whole.
MAX_BLOCK_BYTES = 512 * 2**20
MAX_SIDE_M = 2_000_000
FINEST_M, COARSEST_M = 0.002, 5.0
