"""Field numbers from pprof's profile.proto, and how we say what it has no field for."""

SAMPLE_TYPE, SAMPLE, MAPPING, LOCATION, FUNCTION, STRING = 1, 2, 3, 4, 5, 6
TIME, DURATION, PERIOD_TYPE, PERIOD, COMMENT, DEFAULT_SAMPLE_TYPE = 9, 10, 11, 12, 13, 14

ID = 1
TYPE_NAME, TYPE_UNIT = 1, 2
SAMPLE_LOCATIONS, SAMPLE_VALUES, SAMPLE_LABEL = 1, 2, 3
LABEL_KEY, LABEL_TEXT = 1, 2
MAPPING_START, MAPPING_OFFSET, MAPPING_FILE, MAPPING_BUILD_ID = 2, 4, 5, 6
LOCATION_MAPPING, LOCATION_ADDRESS, LOCATION_LINE = 2, 3, 4
LINE_FUNCTION, LINE_NUMBER = 1, 2
FUNCTION_NAME, FUNCTION_SYSTEM_NAME, FUNCTION_FILE = 2, 3, 4

# The file of a frame's mapping tells its kind. A loadable module's name follows the kernel's.
PYTHON, KERNEL, UNKNOWN = "[python]", "[kernel.kallsyms]", "[unknown]"
TITLE = "Title: "
"""Starts the comment that is the title."""
