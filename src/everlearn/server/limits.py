"""What one request, and all of them together, may cost. docs/http.md lists the same figures."""

MIB = 2**20

JSON_BYTES = MIB
IMAGE_BYTES = 32 * MIB  # all the images of one request
ARCHIVE_BYTES = 2048 * MIB
IMAGES = 256
NAME_LENGTH = 200
SILENT_SECONDS = 30  # between two parts of a body
# Longer than clients (5 s) and load balancers (60 s) keep one. If the server closes a connection
# first, a request that is just then being sent on it is reset.
IDLE_CONNECTION_SECONDS = 75

# Requests that may be under way at once, uploading or waiting included.
PREDICTIONS = 32
CHANGES = 8
REPORTS = 8

UNDOABLE_CHANGES = 20
KEPT_IMAGES = 100
KEPT_BYTES = 64 * MIB
