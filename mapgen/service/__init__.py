"""The REST service and its viewer: uploads, and tiles of a finished or a live map."""
