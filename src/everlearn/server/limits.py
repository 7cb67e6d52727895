"""What one request, and all of them together, may cost. docs/http.md lists the same figures."""

MIB = 2**20

JSON_BYTES = MIB
IMAGE_BYTES = 32 * MIB  # all the images of one request
ARCHIVE_BYTES = 2048 * MIB
UPLOADED_BYTES = 4096 * MIB  # of all the requests under way
IMAGES = 256
NAME_LENGTH = 200
EMPTY_CLASSES = 1000

# A body must bring this many bytes in each such time, or end.
SLOWEST_BYTES, SLOWEST_SECONDS = 16 * 1024, 30
# Longer than clients (5 s) and load balancers (60 s) keep one. If the server closes a connection
# first, a request that is just then being sent on it is reset.
IDLE_CONNECTION_SECONDS = 75
CONNECTIONS = 2048
STOPPING_SECONDS = 4  # for the requests under way, and as long again for a change to end

# Requests that have arrived, and are running or waiting.
PREDICTIONS = 32
CHANGES = 8
REPORTS = 8
PICTURES = 512
