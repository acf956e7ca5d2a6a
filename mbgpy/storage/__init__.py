"""Results in netCDF files, with no pickle. docs/saved-format.md defines the format."""
