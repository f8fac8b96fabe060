"""The stated limits, and the sizes on which several layers must agree."""

MAX_FILE_POINTS = 1_000_000_000  # a global grid of 0.01 degrees has 648 million
MAX_GRID_POINTS = 30_000_000  # of a data set or a forecast; a global grid of 0.05 degrees has 26 million
MAX_MESH_POINTS = 30_000_000  # of a file that is not on latitudes and longitudes
MAX_LISTED_POINTS = 10_000_000
MAX_STATION_VALUES = 100_000_000  # stations times times, in one NetCDF file
MAX_LEARNED_STATIONS = 50_000
MAX_SCORES = 5_000_000  # leads times models times channels times the groups of any breakdowns
MAX_POINTS_BYTES = 1e9
MAX_CONFIG_BYTES = 1e6
MAX_LEADS = 500
MAX_STEPS_AHEAD = 2000
MAX_TIME_BYTES = 4e9  # of the leads from one initial time
MAX_PARAMETERS = 500_000_000
MAX_WIDTH = 4096
MAX_SEEDS = 100
MAX_IMFS = 12
MAX_MEMBERS = 100_000
MAX_FETCHED_TIMES = 200  # initial times from a forecasting centre
MAX_THRESHOLDS = 20
MAX_QUANTILES = 101

DEFAULT_IMFS = 2
DEFAULT_MEMBERS = 16


def cache_bytes(values: int, imfs: int) -> int:
    """The size of the feature cache, which holds each IMF of so many values as a float16."""
    return 2 * values * imfs
